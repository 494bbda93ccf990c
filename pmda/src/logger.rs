//! The log: standard error, which PCP's libraries write to as well.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process;
use std::time::SystemTime;

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let (pid, level, message) = (process::id(), record.level(), record.args());
        let line = format!("[{now}] pmdartrace({pid}) {level}: {message}\n");
        let _ = io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

/// Sends the `log` crate's records to standard error.
pub fn install() {
    log::set_logger(&Logger).expect("there is no other logger");
    log::set_max_level(log::LevelFilter::Info);
}

/// Points standard error at a new file. As with other PMDAs, the old one becomes `PATH.prev`.
pub fn redirect(path: &Path) -> io::Result<()> {
    if path == Path::new("-") {
        return Ok(());
    }
    if fs::symlink_metadata(path).is_ok_and(|old| old.is_file()) {
        let mut previous = path.as_os_str().to_owned();
        previous.push(".prev");
        fs::rename(path, previous)?;
    }
    // Root writes here, in a directory of the user `pcp`, so never follow a link.
    Ok(rustix::stdio::dup2_stderr(File::create_new(path)?)?)
}
