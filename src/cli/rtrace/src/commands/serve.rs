//! `rtrace serve`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use ledgers::Watcher;
use rustix::process::geteuid;
use serve::{Address, Listener};

use crate::output::{self, require};

/// Give each traced program's profile over HTTP, for pprof, Parca and Grafana Alloy
///
/// The heap is at /PROGRAM/debug/pprof/heap and /allocs, any other resource is beside them under
/// its name, and / lists them all. Whoever can connect sees what this user may read.
#[derive(clap::Args)]
pub struct Args {
    /// PORT on loopback, HOST:PORT, or unix:PATH
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:6061")]
    listen: Address,
    /// Who may use a unix socket, in octal [default: 600]
    #[arg(long, value_name = "MODE", value_parser = mode)]
    mode: Option<u32>,
    #[command(flatten)]
    marks: naming::Marks,
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|&mode| mode <= 0o777)
        .ok_or("give three octal digits, such as 660")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_unix = matches!(args.listen, Address::Unix(_));
    require(
        is_unix || args.mode.is_none(),
        "--mode needs a unix socket, as in --listen unix:PATH",
    )?;
    let listener = Listener::bind(args.listen.clone(), args.mode.unwrap_or(0o600))
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    processes::raise_descriptor_limit();
    let directory = ledgers::directory_from_env();
    let watcher = Watcher::new(&directory).with_containers();
    if let Some(problem) = watcher.problem() {
        output::say(format_args!(
            "waiting for the directory of the ledgers, {}: {problem}",
            directory.display()
        ));
    }
    match listener.address {
        Address::Tcp(address) if !address.ip().is_loopback() => {
            output::say(
                "anyone who can reach this address sees the profiles: there is no password and no TLS",
            );
        }
        Address::Tcp(_) if geteuid().is_root() => {
            output::say(
                "any local user can now see every user's profiles; --listen unix:PATH restricts that",
            );
        }
        _ => {}
    }
    let ready = || _ = writeln!(io::stdout(), "{}", listener.address);
    serve::serve(&listener, watcher, args.marks.naming(), ready).context("cannot serve")?;
    Ok(ExitCode::SUCCESS)
}
