//! What `-e` selects.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use resource::{Module, Modules, env};

use crate::libraries::{can_be_preloaded, installed_directory};

/// The modules to count with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// Those that come with rtrace.
    pub modules: Modules,
    /// The user's own, by the absolute paths of their libraries.
    pub own: Vec<PathBuf>,
}

/// A list of modules that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error(
        "there is no module `{0}`; the modules are {list}, and librtrace-{0}.so is not in the \
         current directory, in {path} or among the installed libraries",
        list = names(*.1),
        path = env::MODULE_PATH
    )]
    Unknown(String, Modules),
    #[error("no module is named; the modules are {}", names(*.0))]
    Empty(Modules),
    #[error("cannot use {} as a module: {}", .0.display(), .1)]
    Unusable(PathBuf, io::Error),
}

fn names(known: Modules) -> String {
    let names: Vec<&str> = known.iter().map(Module::name).collect();
    format!("{} (or `default`, or `all`)", names.join(", "))
}

fn library_name(module: &str) -> String {
    format!("librtrace-{module}.so")
}

impl Selection {
    /// The libraries to preload behind the agent, given the directory of rtrace's own.
    pub(crate) fn libraries(&self, directory: &Path) -> impl Iterator<Item = PathBuf> {
        let separate = self.modules.iter().filter(|module| module.is_separate());
        separate.map(|module| directory.join(library_name(module.name()))).chain(self.own.clone())
    }

    /// The value of `RTRACE_MODULES`. An empty one would mean the default, so none is a comma.
    pub(crate) fn variable(&self) -> String {
        // A nested rtrace would take `thread` for any librtrace-thread.so that it found.
        let has_default = self.modules.0 & Modules::DEFAULT.0 == Modules::DEFAULT.0;
        let others = self
            .modules
            .iter()
            .filter(|module| !has_default || !Modules::DEFAULT.contains(*module));
        let names: Vec<&str> =
            has_default.then_some("default").into_iter().chain(others.map(Module::name)).collect();
        if names.is_empty() { ",".into() } else { names.join(",") }
    }

    /// Reads a list in which only the `known` ones of rtrace's modules can be named.
    pub fn parse(list: &str, known: Modules) -> Result<Self, ModuleError> {
        let mut selection = Self { modules: Modules(0), own: Vec::new() };
        for word in Modules::words(list.as_bytes()) {
            let built_in = Modules::from_word(word).map_or(0, |modules| modules.0 & known.0);
            let may_be_own =
                built_in == 0 || Module::from_name(word).is_some_and(Module::is_replaceable);
            let word = String::from_utf8_lossy(word);
            match may_be_own.then(|| locate(&word)).flatten() {
                Some(path) => selection.add_own(path)?,
                None if built_in != 0 => selection.modules.0 |= built_in,
                None => return Err(ModuleError::Unknown(word.into(), known)),
            }
        }
        let files = selection.own.iter().filter_map(|path| path.file_name());
        let replaced = files.filter_map(|file| Module::replaced_by(file.as_encoded_bytes()));
        selection.modules = replaced.fold(selection.modules, Modules::without);
        let is_empty = selection.modules == Modules(0) && selection.own.is_empty();
        if is_empty { Err(ModuleError::Empty(known)) } else { Ok(selection) }
    }

    /// What `RTRACE_MODULES` selects among the `known` modules, or else the default ones of those.
    pub fn from_env(known: Modules) -> Self {
        let given =
            std::env::var(env::MODULES).ok().and_then(|list| Self::parse(&list, known).ok());
        given.unwrap_or(Self { modules: Modules(Modules::DEFAULT.0 & known.0), own: Vec::new() })
    }

    fn add_own(&mut self, path: PathBuf) -> Result<(), ModuleError> {
        let path = check(&path).map_err(|error| ModuleError::Unusable(path, error))?;
        // Two builds of one module would count each call twice.
        if self.own.iter().all(|other| other.file_name() != path.file_name()) {
            self.own.push(path);
        }
        Ok(())
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self { modules: Modules::DEFAULT, own: Vec::new() }
    }
}

impl FromStr for Selection {
    type Err = ModuleError;

    fn from_str(list: &str) -> Result<Self, ModuleError> {
        Self::parse(list, Modules::ALL)
    }
}

/// The library that a path or a name stands for.
fn locate(word: &str) -> Option<PathBuf> {
    if word.contains(['/', '.']) {
        return Some(word.into());
    }
    let listed = std::env::var_os(env::MODULE_PATH).unwrap_or_default();
    let directories = [".".into()].into_iter().chain(std::env::split_paths(&listed));
    let mut files = directories
        .chain(installed_directory())
        .map(|directory| directory.join(library_name(word)));
    files.find(|file| file.is_file())
}

/// The absolute path, if the loader and the agent will take the file for a module.
fn check(path: &Path) -> io::Result<PathBuf> {
    let refuse = |cause| Err(io::Error::other(cause));
    let mut start = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(4).read_to_end(&mut start)?;
    }
    let absolute = std::path::absolute(path)?;
    if start != symbols::ELF_MAGIC {
        refuse("it is not a library; `rtrace module build` makes one from a description")
    } else if !path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"librtrace-"))
    {
        refuse("its name must be librtrace-NAME.so, by which stacks know to leave it out")
    } else if !can_be_preloaded(&absolute) {
        refuse("the loader cannot preload from a path with a space, a colon or a $; move it")
    } else {
        Ok(absolute)
    }
}
