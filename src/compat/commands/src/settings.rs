//! How to trace. A traced program carries it in its environment, where a toggle finds it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use frontend::flags::Enabled;
use launch::Selection;
use processes::HostPid;
use resource::Modules;
use sprtrace::Postproc;

use crate::postproc;

const PREFIX: &str = "SP_RTRACE_";

/// The flags that have a variable.
#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The modules, separated by colons [default: memory:file:shmposix:shmsysv]
    #[arg(short = 'e', long, value_name = "MODULES")]
    preload: Option<OsString>,
    /// Trace from the start, and not only after a toggle
    #[arg(short, long)]
    start: bool,
    /// Where the traces go; `stdout` prints the text of -P
    #[arg(short, long, value_name = "DIR")]
    output_dir: Option<OsString>,
    /// The most frames that a backtrace keeps [default: 10]
    #[arg(short, long, value_name = "N")]
    backtrace_depth: Option<OsString>,
    /// Take backtraces for releases too
    #[arg(short = 'A', long)]
    backtrace_all: bool,
    /// Take backtraces only for these sizes, such as 24,40
    #[arg(short = 'M', long, value_name = "SIZES")]
    monitor: Option<OsString>,
    /// Record no times
    #[arg(short = 'T', long)]
    disable_timestamps: bool,
    /// Write text, made with these options of sp-rtrace-postproc
    #[arg(short = 'P', long, value_name = "OPTIONS", allow_hyphen_values = true)]
    postproc: Option<OsString>,
    /// Become the program, and record in the background
    #[arg(short, long)]
    manage_preproc: bool,
}

impl Flags {
    /// Those that were given: each one's long name, its variable, and its value if it takes one.
    fn given(&self) -> impl Iterator<Item = (&str, &str, Option<OsString>)> {
        let on = |is_on: bool| is_on.then_some(None);
        let valued = |value: &Option<OsString>| value.clone().map(Some);
        let all = [
            ("preload", "PRELOAD", valued(&self.preload)),
            ("start", "START", on(self.start)),
            ("output-dir", "OUTPUT_DIR", valued(&self.output_dir)),
            ("backtrace-depth", "BACKTRACE_DEPTH", valued(&self.backtrace_depth)),
            ("backtrace-all", "BACKTRACE_ALL", on(self.backtrace_all)),
            ("monitor", "MONITOR_SIZE", valued(&self.monitor)),
            ("disable-timestamps", "DISABLE_TIMESTAMPS", on(self.disable_timestamps)),
            ("postproc", "POSTPROC", valued(&self.postproc)),
            ("manage-preproc", "MANAGE_PREPROC", on(self.manage_preproc)),
        ];
        all.into_iter().filter_map(|(flag, variable, value)| Some((flag, variable, value?)))
    }

    /// The same flags for another command. Unlike variables, they override a traced process's own.
    pub fn arguments(&self) -> impl Iterator<Item = OsString> {
        self.given().map(|(flag, _, value)| {
            let mut word = OsString::from(format!("--{flag}"));
            word.extend(value.into_iter().flat_map(|value| ["=".into(), value]));
            word
        })
    }
}

/// The variables that begin with `SP_RTRACE_`, by the rest of their names.
pub struct Settings(BTreeMap<String, OsString>);

impl Settings {
    fn from_pairs(pairs: impl Iterator<Item = (OsString, OsString)>) -> Self {
        Self(
            pairs
                .filter_map(|(name, value)| {
                    Some((name.to_str()?.strip_prefix(PREFIX)?.into(), value))
                })
                .collect(),
        )
    }

    /// The variables of this process.
    pub fn from_env() -> Self {
        Self::from_pairs(std::env::vars_os())
    }

    /// Overridden by the variables that a process was started with.
    pub fn with_process(mut self, pid: u32) -> Self {
        let process = HostPid::new(pid);
        let mut theirs = Self::from_pairs(process.environment().into_iter());
        // Another user's process must not choose where our files go, nor which ones are read.
        if !is_own(process.owner()) {
            theirs.0.retain(|name, _| !["OUTPUT_DIR", "START_DIR", "POSTPROC"].contains(&&**name));
        }
        self.0.append(&mut theirs.0);
        self
    }

    /// Overridden by the flags.
    pub fn with(mut self, flags: &Flags) -> Self {
        let given =
            flags.given().map(|(_, name, value)| (name.into(), value.unwrap_or("1".into())));
        self.0.extend(given);
        self
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, &OsString)> {
        self.0.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value))
    }

    fn text(&self, name: &str) -> Option<std::borrow::Cow<'_, str>> {
        self.0.get(name).map(|value| value.to_string_lossy())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_empty() && value != "0")
    }

    /// Of rtrace's modules, only those that sp-rtrace has.
    pub fn modules(&self) -> anyhow::Result<Selection> {
        let list = self.text("PRELOAD").filter(|list| !list.is_empty());
        let enabled = list.map(|list| Enabled::among(&list, Modules::ORIGINAL)).transpose()?;
        let selection = enabled.and_then(|enabled| enabled.selection);
        Ok(selection.unwrap_or_else(|| Selection::from_env(Modules::ORIGINAL)))
    }

    /// Whether text goes to standard output.
    pub fn prints(&self) -> bool {
        self.0.get("OUTPUT_DIR").is_some_and(|directory| directory == "stdout")
    }

    /// Where files go.
    pub fn directory(&self) -> PathBuf {
        let start = self.0.get("START_DIR").map_or(Path::new("."), Path::new);
        self.0
            .get("OUTPUT_DIR")
            .filter(|_| !self.prints())
            .map_or(start.into(), |to| start.join(to))
    }

    /// What makes text of a trace, if that is wanted.
    pub fn postproc(&self) -> anyhow::Result<Option<Postproc>> {
        self.text("POSTPROC").map(|options| postproc::parse_options(&options)).transpose()
    }

    pub fn options(&self) -> anyhow::Result<record::Options> {
        let depth = self.text("BACKTRACE_DEPTH").unwrap_or("10".into());
        let depth: usize =
            depth.parse().with_context(|| format!("'{depth}' is not a backtrace depth"))?;
        let list = self.text("MONITOR_SIZE").unwrap_or_default();
        let size =
            |text: &str| text.trim().parse().with_context(|| format!("'{text}' is not a size"));
        let sizes: Vec<u64> =
            list.split_terminator(',').map(size).collect::<anyhow::Result<_>>()?;
        ensure!(sizes.len() <= record::MAX_SIZES, "-M takes at most {} sizes", record::MAX_SIZES);
        let list = self.text("PRELOAD").unwrap_or_default();
        Ok(record::Options {
            depth: depth.min(record::MAX_DEPTH),
            sizes,
            release_stacks: self.is_on("BACKTRACE_ALL"),
            page_map: Modules::words(list.as_bytes()).any(|word| word == b"pagemap"),
            ..record::Options::default()
        })
    }
}

fn is_own(user: Option<u32>) -> bool {
    user.is_some() && user == HostPid::caller().and_then(HostPid::owner)
}
