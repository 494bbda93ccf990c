//! A private real pmcd, read with the real `pminfo`.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use crate::{Cmd, Running, Scratch};

/// `rtrace pcp`, kept running on a scratch's ledgers until this is dropped.
pub struct Pmcd<'a> {
    scratch: &'a Scratch,
    running: Option<Running>,
    /// Its unix socket.
    pub socket: String,
    /// Its port on the loopback address.
    pub port: String,
    /// The values of [`PASSED_ON`].
    settings: [String; 3],
}

/// What else `rtrace pcp` sets for its client.
const PASSED_ON: [&str; 3] = ["PMLOGGER_LOCAL", "PCP_VAR_DIR", "PCP_SYSCONF_DIR"];

impl<'a> Pmcd<'a> {
    /// Starts one, and waits until it serves.
    #[track_caller]
    pub fn start(scratch: &'a Scratch) -> Self {
        Self::start_with(scratch, &[])
    }

    /// As [`Self::start`], with flags for `rtrace pcp`.
    #[track_caller]
    pub fn start_with(scratch: &'a Scratch, flags: &[&str]) -> Self {
        let script = r#"for name; do echo "${!name}"; done; exec cat"#;
        let shell = scratch.shell(script).args(["bash", "PMCD_SOCKET", "PMCD_PORT"]);
        let launcher = scratch.rtrace(&["pcp"]).args(flags).arg("--");
        let mut running = shell.args(PASSED_ON).under(launcher).spawn();
        let (socket, port) = (running.read_line(), running.read_line());
        let settings = PASSED_ON.map(|_| running.read_line());
        Self { scratch, running: Some(running), socket, port, settings }
    }

    /// A PCP client that talks to it.
    pub fn client(&self, program: impl AsRef<OsStr>) -> Cmd {
        let client = self.scratch.command(program).env("PMCD_SOCKET", &self.socket);
        let settings = PASSED_ON.iter().zip(&self.settings);
        settings.fold(client.env("PMCD_PORT", &self.port), |it, (name, value)| it.env(name, value))
    }

    /// A metric's values by instance name, without quotes. A singular value has the name "".
    #[track_caller]
    pub fn values(&self, metric: &str) -> BTreeMap<String, String> {
        let output = self.client("pminfo").args(["-f", metric]).succeed();
        assert!(!output.stdout.contains("Error"), "{output}");
        let value = |line: &str| {
            let (instance, value) = line.strip_prefix("    ")?.split_once("value ")?;
            let name = instance.split('"').nth(1).unwrap_or_default();
            Some((name.to_owned(), value.trim_matches('"').to_owned()))
        };
        output.stdout.lines().filter_map(value).collect()
    }

    /// The value of the instance whose name, up to its first space, is `instance`.
    #[track_caller]
    pub fn text(&self, metric: &str, instance: &str) -> Option<String> {
        let mut values = self.values(metric).into_iter();
        values.find(|(name, _)| name.split(' ').next() == Some(instance)).map(|found| found.1)
    }

    /// As [`Self::text`], for a number.
    #[track_caller]
    pub fn number(&self, metric: &str, instance: &str) -> Option<u64> {
        self.text(metric, instance).map(|text| text.parse().unwrap())
    }

    /// A process's number.
    #[track_caller]
    pub fn of_process(&self, metric: &str, pid: u32) -> Option<u64> {
        self.number(metric, &format!("{pid:06}"))
    }

    /// The number of a metric that has no instances.
    #[track_caller]
    pub fn single(&self, metric: &str) -> u64 {
        self.number(metric, "").unwrap_or_else(|| panic!("{metric} has no value"))
    }
}

impl Drop for Pmcd<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take().filter(|_| !std::thread::panicking()) {
            running.finish();
        }
    }
}
