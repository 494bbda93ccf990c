//! What `-e` selects.

use std::str::FromStr;

use resource::{Module, Modules};

/// The modules to count with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// Those that come with rtrace.
    pub modules: Modules,
}

/// A list of modules that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    /// A word that names nothing.
    #[error("there is no module `{0}`; the modules are {list}", list = known())]
    Unknown(String),
    /// No word at all.
    #[error("no module is named; the modules are {}", known())]
    Empty,
}

fn known() -> String {
    format!("{} (or `default`, or `all`)", Module::ALL.map(Module::name).join(", "))
}

impl Default for Selection {
    fn default() -> Self {
        Self { modules: Modules::DEFAULT }
    }
}

impl FromStr for Selection {
    type Err = ModuleError;

    fn from_str(list: &str) -> Result<Self, ModuleError> {
        let mut modules = Modules(0);
        for word in Modules::words(list.as_bytes()) {
            let unknown = || ModuleError::Unknown(String::from_utf8_lossy(word).into_owned());
            modules.0 |= Modules::from_word(word).ok_or_else(unknown)?.0;
        }
        if modules == Modules(0) { Err(ModuleError::Empty) } else { Ok(Self { modules }) }
    }
}
