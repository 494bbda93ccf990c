//! The environment that puts the agent into a program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use resource::env::LinkedAllocator;
use resource::{Level, Module, Modules, env};
use rustix::process::{Resource, getrlimit};

use crate::libraries::{AGENT, LSAN, LibraryError, library_directory};
use crate::{Selection, Warning, obstacle};

/// The length of a ledger's file, most of which stays a hole.
const LEDGER_BYTES: u64 = size_of::<ledger::layout::LedgerMemory>().next_multiple_of(4096) as u64;

/// How to count. What is `None` is left to the environment, and then to the agent's default.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub selection: Option<Selection>,
    /// The level to start at.
    pub level: Option<Level>,
    /// The mean number of bytes between samples.
    pub sample_bytes: Option<u64>,
    /// The program name to count under.
    pub name: Option<OsString>,
    /// Whether the agent stays in programs that are started with a cleared environment.
    pub keep: bool,
    /// Whether the command's processes will be scanned for lost blocks.
    pub scan: bool,
    /// Whether libraries are told to use `malloc`, and not pools of their own.
    pub no_pools: bool,
    pub linked_allocator: Option<LinkedAllocator>,
    /// Whether stacks have only native frames.
    pub no_python_frames: bool,
}

/// A command that is ready to run.
#[derive(Debug)]
pub struct Prepared {
    /// The command, with its environment.
    pub command: Command,
    /// The directory of its ledgers.
    pub directory: PathBuf,
    /// Why it will not be counted, if that is known already.
    pub warnings: Vec<Warning>,
}

impl Setup {
    /// Prepares `program` to run under the agent.
    pub fn prepare(&self, program: &OsStr, args: &[OsString]) -> Result<Prepared, LibraryError> {
        let mut command = Command::new(program);
        command.args(args);
        let given = ledgers::directory_from_env();
        let directory = std::path::absolute(&given).unwrap_or_else(|_| given.clone());
        let mut warnings = Vec::new();
        if let Err(error) = ledgers::check_directory(&directory) {
            warnings.push(Warning::Directory(error.into()));
        }
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < LEDGER_BYTES) {
            warnings.push(Warning::FileSizeLimit { kib: LEDGER_BYTES / 1024 });
        }
        // The agent tells of an allocator that it is to patch, and cannot.
        let warns_of_heap = self.selection().modules.contains(Module::Memory)
            && self
                .linked_allocator
                .or_else(linked_allocator_from_env)
                .is_none_or(|it| it == LinkedAllocator::Warn);
        let obstacle =
            obstacle(program).filter(|&(_, obstacle)| warns_of_heap || !obstacle.hides_only_heap());
        warnings.extend(obstacle.clone().map(|(path, obstacle)| Warning::Obstacle(path, obstacle)));
        if !obstacle.is_some_and(|(_, obstacle)| obstacle.forbids_preloading()) {
            self.set_variables(&mut command)?;
            command.envs((directory != given).then_some((env::DIR, &directory)));
        }
        Ok(Prepared { command, directory, warnings })
    }

    /// For a command that starts a program for one measurement, which may change its code.
    pub fn for_measurement(self) -> Self {
        let chosen = self.linked_allocator.or_else(linked_allocator_from_env);
        Self { linked_allocator: chosen.or(Some(LinkedAllocator::Patch)), ..self }
    }

    pub fn selection(&self) -> Selection {
        self.selection.clone().unwrap_or_else(|| Selection::from_env(Modules::ALL))
    }

    /// The agent's variables for what has been chosen.
    pub fn chosen_variables(&self) -> Vec<(&'static str, OsString)> {
        let selection = self.selection();
        let has_modules = self.selection.is_some() || !selection.own.is_empty();
        let all = [
            (env::MODULES, has_modules.then(|| selection.variable().into())),
            (env::LEVEL, self.level.map(|level| level.name().into())),
            (env::SAMPLE_BYTES, self.sample_bytes.map(|mean| mean.to_string().into())),
            (env::NAME, self.name.clone()),
            (env::LINKED_ALLOCATOR, self.linked_allocator.map(|it| it.name().into())),
            (env::PYTHON_FRAMES, self.no_python_frames.then(|| "off".into())),
            (env::KEEP, self.keep.then(|| "1".into())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Those, and then this process's own, for an agent that inherits no environment. The first of a name counts.
    pub fn agent_variables(&self) -> Vec<(&'static str, OsString)> {
        let names = [env::MODULES, env::LEVEL, env::SAMPLE_BYTES, env::NAME, env::PYTHON_FRAMES];
        let own = names.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        self.chosen_variables().into_iter().chain(own).collect()
    }

    fn set_variables(&self, command: &mut Command) -> Result<(), LibraryError> {
        let selection = self.selection();
        let dir = library_directory()?;
        let ours = [dir.join(AGENT)].into_iter().chain(selection.libraries(&dir));
        let ours = ours.chain(self.scan.then(|| dir.join(LSAN)));
        command.env(
            "LD_PRELOAD",
            preload_list(ours, &std::env::var_os("LD_PRELOAD").unwrap_or_default()),
        );
        command.envs(self.chosen_variables());
        for (name, word) in env::POOL_SWITCHES.into_iter().filter(|_| self.no_pools) {
            let theirs = std::env::var_os(name).filter(|value| !value.is_empty());
            let words: Vec<_> = [word.into()].into_iter().chain(theirs).collect();
            command.env(name, words.join(OsStr::new(",")));
        }
        command.env_remove(env::OFF);
        Ok(())
    }
}

fn linked_allocator_from_env() -> Option<LinkedAllocator> {
    LinkedAllocator::from_name(std::env::var_os(env::LINKED_ALLOCATOR)?.as_bytes())
}

/// The value of `LD_PRELOAD`. An allocator that came before the agent would hide the heap, so
/// `ours` come first. The libraries of an outer rtrace are dropped.
fn preload_list(ours: impl Iterator<Item = PathBuf>, existing: &OsStr) -> OsString {
    let is_ours = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name == AGENT.as_bytes() || name.starts_with(b"librtrace-")
    };
    let existing =
        existing.as_bytes().split(|byte| b" :".contains(byte)).filter(|path| !path.is_empty());
    let kept =
        existing.map(|path| PathBuf::from(OsStr::from_bytes(path))).filter(|path| !is_ours(path));
    ours.chain(kept).map(PathBuf::into_os_string).collect::<Vec<_>>().join(OsStr::new(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_preloads_are_kept_behind_the_one_agent() {
        let existing = OsStr::new("libjemalloc.so.2 /old/librtrace.so::/x/libfaketime.so");
        let list = preload_list([PathBuf::from("/new/librtrace.so")].into_iter(), existing);
        assert_eq!(list, "/new/librtrace.so:libjemalloc.so.2:/x/libfaketime.so");
    }
}
