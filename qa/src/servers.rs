//! Private instances of real servers.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use crate::{Cmd, Running, Scratch, wait_for};

/// A port on the loopback address that was free a moment ago.
pub fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

/// A redis-server on the unix socket `redis.sock`, which saves only when told to.
pub fn redis(scratch: &Scratch) -> Cmd {
    let options = ["--port", "0", "--unixsocket", "redis.sock", "--save", ""];
    scratch.command("redis-server").args(options)
}

/// Starts a command that runs [`redis`], and gives it with a command that talks to it.
#[track_caller]
pub fn start_redis(scratch: &Scratch, command: &Cmd) -> (Running, Cmd) {
    let server = command.spawn();
    wait_for("redis to listen", || UnixStream::connect(scratch.path("redis.sock")).ok());
    (server, scratch.command("redis-cli").args(["-s", "redis.sock"]))
}

/// An nginx with these main settings and this in its `http` block. Its pid is in `nginx.pid`.
pub fn nginx(scratch: &Scratch, settings: &str, http: &str) -> Cmd {
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths.map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let http = format!("http {{ access_log off; {paths} {http} }}");
    scratch.write("nginx.conf", format!("{settings} pid nginx.pid; events {{}} {http}"));
    let nginx = scratch.command("/usr/sbin/nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
    nginx.arg(scratch.dir())
}

/// One that only listens, on a unix socket.
pub fn idle_nginx(scratch: &Scratch, settings: &str) -> Cmd {
    let socket = scratch.path("socket");
    nginx(scratch, settings, &format!("server {{ listen unix:{}; }}", socket.display()))
}
