//! CPU ticks of the whole host. A thread samples and reads symbols, and leaves finished tables
//! for fetches to pick up, so that they never wait for it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pcp::pmda::Values;
use pcp::{Code, Instance};
use processes::background::STACK_BYTES;
use profile::{Kind, Module, Profile, Profiler, Target, UNKNOWN};

use crate::labels::Labels;
use crate::model::names::{Ids, escape};

/// How often the tables are made anew.
const PERIOD: Duration = Duration::from_secs(2);
const MAX_FUNCTIONS: usize = 100;
/// Functions whose names start with the same bytes, this many, are one instance.
const MAX_NAME_BYTES: usize = 256;
/// The most that is loaded from one file for its symbols.
const MAX_FILE_BYTES: u64 = 128 << 20;
/// A user can stop the helper that reads their file, and samples are lost while it is awaited.
const SYMBOLIZE_TIMEOUT: Duration = Duration::from_secs(5);

/// An instance domain of ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Modules,
    Functions,
}

/// What a metric tells of the profile.
#[derive(Clone, Copy)]
pub enum Aspect {
    Ticks(Part),
    Frequency,
    Lost,
    Warnings,
}

struct Row {
    id: i32,
    name: String,
    labels: String,
    ticks: u64,
}

#[derive(Default)]
struct Tables {
    /// 0 while nothing is sampled.
    frequency: u32,
    modules: Vec<Row>,
    functions: Vec<Row>,
    lost: u64,
    warnings: String,
}

/// Where the thread leaves its tables. The lock is held only to move one.
type Mailbox = Arc<Mutex<Option<Tables>>>;

/// The host's profile, which is off at first.
#[derive(Default)]
pub struct HostProfile {
    tables: Tables,
    /// The pipe's closing tells the thread to end.
    running: Option<(Mailbox, PipeWriter)>,
}

impl HostProfile {
    /// Starts afresh at this frequency, or stops for 0.
    pub fn set_frequency(&mut self, frequency: u64) -> Result<(), Code> {
        let frequency = u32::try_from(frequency).map_err(|_| Code::BAD_STORE)?;
        if frequency > 0 && !profile::allows_frequency(frequency) {
            return Err(Code::BAD_STORE);
        }
        *self = Self::default();
        if frequency > 0 {
            match spawn(frequency) {
                Ok(running) => (self.running, self.tables.frequency) = (Some(running), frequency),
                Err(error) => self.tables = failure(&error.into()),
            }
        }
        Ok(())
    }

    /// Picks up the newest tables.
    pub fn refresh(&mut self) {
        let news = self.running.as_ref().and_then(|(mailbox, _)| mailbox.try_lock().ok()?.take());
        if let Some(tables) = news {
            self.tables = tables;
        }
    }

    fn rows(&self, part: Part, visible: bool) -> &[Row] {
        match part {
            _ if !visible => &[],
            Part::Modules => &self.tables.modules,
            Part::Functions => &self.tables.functions,
        }
    }

    /// `visible`, here and below, is whether the client may see names.
    pub fn instances(&self, part: Part, visible: bool) -> Vec<Instance> {
        let instance = |row: &Row| Instance { id: row.id, name: row.name.clone() };
        self.rows(part, visible).iter().map(instance).collect()
    }

    pub fn labels(&self, part: Part, visible: bool) -> Vec<(i32, String)> {
        self.rows(part, visible).iter().map(|row| (row.id, row.labels.clone())).collect()
    }

    pub fn fetch(&self, aspect: Aspect, visible: bool, values: &mut Values) {
        match aspect {
            Aspect::Ticks(part) => {
                self.rows(part, visible).iter().for_each(|row| values.number(row.id, row.ticks));
            }
            Aspect::Frequency => values.number(Instance::NONE, self.tables.frequency.into()),
            Aspect::Lost => values.number(Instance::NONE, self.tables.lost),
            Aspect::Warnings if visible => values.text(Instance::NONE, &self.tables.warnings),
            Aspect::Warnings => {}
        }
    }
}

fn spawn(frequency: u32) -> io::Result<(Mailbox, PipeWriter)> {
    let (mailbox, (stop, keep)) = (Mailbox::default(), io::pipe()?);
    let shared = mailbox.clone();
    let post = move |tables| *shared.lock().unwrap_or_else(PoisonError::into_inner) = Some(tables);
    std::thread::Builder::new().name("profile".into()).stack_size(STACK_BYTES).spawn(
        move || {
            let outcome = std::panic::catch_unwind(|| sample(frequency, &stop, &post));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked"))) {
                post(failure(&error));
            }
        },
    )?;
    Ok((mailbox, keep))
}

fn failure(error: &anyhow::Error) -> Tables {
    let warnings = format!("the profile has stopped: {error}");
    log::warn!("{warnings}");
    Tables { warnings, ..Tables::default() }
}

fn sample(frequency: u32, stop: &PipeReader, post: impl Fn(Tables)) -> anyhow::Result<()> {
    let options = symbols::Options {
        memory_limit: MAX_FILE_BYTES,
        time_limit: SYMBOLIZE_TIMEOUT,
        ..symbols::Options::default()
    };
    processes::timeouts::enable();
    let mut profiler = Profiler::start(Target::System, frequency, options)?;
    let (mut modules, mut functions) = (Numbering::default(), Numbering::default());
    loop {
        let profile = profiler.profile();
        let totals = profile.modules.iter().map(|module| (module_name(module), None, module.ticks));
        post(Tables {
            frequency,
            modules: modules.rows(totals),
            functions: functions.rows(busiest(&profile).into_iter()),
            lost: profile.lost,
            warnings: profile
                .warnings
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        });
        if !profiler.run(stop.as_fd(), Some(PERIOD))? {
            return Ok(());
        }
    }
}

/// A module, perhaps a function in it, and their ticks.
type Ticks = (String, Option<String>, u64);

fn module_name(module: &Module) -> String {
    if module.kind == Kind::Unknown {
        return "%unknown".to_owned();
    }
    let part = |part: &[u8]| if part.is_empty() { String::new() } else { escape(part) };
    module.path.split(|&byte| byte == b'/').map(part).collect::<Vec<_>>().join("/")
}

fn busiest(profile: &Profile) -> Vec<Ticks> {
    let mut sums = HashMap::<_, u64>::new();
    for (index, module) in profile.modules.iter().enumerate() {
        for function in module.functions.iter().filter(|function| *function.name != *UNKNOWN) {
            let name = function.name.get(..MAX_NAME_BYTES).unwrap_or(&function.name);
            *sums.entry((index, name)).or_default() += function.ticks;
        }
    }
    let mut ranked = Vec::from_iter(sums);
    ranked.sort_unstable_by_key(|&(key, ticks)| (Reverse(ticks), key));
    let entry =
        |((index, name), ticks)| (module_name(&profile.modules[index]), Some(escape(name)), ticks);
    ranked.into_iter().take(MAX_FUNCTIONS).map(entry).collect()
}

/// The ids of one instance domain. An id is a hash of the name, so a function that comes back among
/// the busiest has its old one.
#[derive(Default)]
struct Numbering {
    ids: Ids,
    given: HashMap<String, i32>,
}

impl Numbering {
    fn rows(&mut self, entries: impl Iterator<Item = Ticks>) -> Vec<Row> {
        let mut before = std::mem::take(&mut self.given);
        let row = |(module, function, ticks): Ticks| {
            let labels = Labels {
                module: Some(&module),
                function: function.as_deref(),
                ..Labels::default()
            }
            .to_json();
            let name = function.map_or(module.clone(), |function| format!("{module}/{function}"));
            let id = before.remove(&name).or_else(|| self.given.get(&name).copied());
            let id = id.unwrap_or_else(|| self.ids.take(&name));
            self.given.insert(name.clone(), id);
            Row { id, name, labels, ticks }
        };
        let rows = entries.map(row).collect();
        before.into_values().for_each(|id| self.ids.release(id));
        rows
    }
}
