//! Taking connections, within bounds on their number, size and time.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use ledgers::Watcher;
use naming::Naming;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use crate::collector::Handle;
use crate::listener::{Address, Listener, Socket};
use crate::routes::Routes;

/// Further connections wait in the kernel's queue. Each has one request.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 8192;
/// How long a client has to send its request, and to take the answer.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to pause when no connection can be taken, as for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: &Routes) {
    let answered = Notify::new();
    let service = service_fn(async |request: hyper::Request<_>| {
        let response = routes.respond(request.into_parts().0).await;
        answered.notify_one();
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    tokio::select! {
        _ = &mut connection => {}
        () = answered.notified() => drop(timeout(WRITE_TIMEOUT, connection).await),
    }
}

async fn accept<S: AsyncRead + AsyncWrite + Unpin + 'static>(
    next: impl AsyncFn() -> io::Result<S>,
    routes: Routes,
) -> io::Result<()> {
    let (routes, room) = (Arc::new(routes), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
        let Ok(stream) = next().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let routes = Arc::clone(&routes);
        tokio::task::spawn_local(async move {
            converse(stream, &routes).await;
            drop(permit);
        });
    }
    Ok(())
}

async fn listen(socket: &Socket, routes: Routes) -> io::Result<()> {
    match socket {
        Socket::Tcp(socket) => {
            let socket = TcpListener::from_std(socket.try_clone()?)?;
            accept(async || Ok(socket.accept().await?.0), routes).await
        }
        Socket::Unix(socket) => {
            let socket = UnixListener::from_std(socket.try_clone()?)?;
            accept(async || Ok(socket.accept().await?.0), routes).await
        }
    }
}

/// Serves until SIGINT or SIGTERM. `ready` is called once those would end it cleanly.
pub fn serve(
    listener: &Listener,
    watcher: Watcher,
    naming: Naming,
    ready: impl FnOnce(),
) -> io::Result<()> {
    let is_local = matches!(listener.address, Address::Tcp(address) if address.ip().is_loopback());
    let (collector, failed) = Handle::start(watcher)?;
    let routes = Routes::new(collector, naming, is_local);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        ready();
        tokio::select! {
            result = listen(&listener.socket, routes) => result,
            _ = failed => Err(io::Error::other("the thread that reads the ledgers has failed")),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}
