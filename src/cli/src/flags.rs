//! Flags that several commands share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use launch::{Selection, Setup};
use resource::Level;

/// How the agent counts.
#[derive(clap::Args)]
#[group(skip)]
pub struct Agent {
    /// The modules that count, separated by commas or colons [default: memory,file,shmposix,shmsysv]
    #[arg(short = 'e', long, value_name = "MODULES")]
    modules: Option<Selection>,
    /// How much to keep: exact totals, or also totals for each call site
    #[arg(long, value_parser = choice([Level::Count, Level::Sample], Level::name))]
    level: Option<Level>,
    /// The mean number of bytes between samples of the heap [default: 524288]
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=resource::env::MOST_SAMPLE_BYTES))]
    sample_bytes: Option<u64>,
}

impl Agent {
    pub fn setup(self) -> Setup {
        Setup {
            selection: self.modules,
            level: self.level,
            sample_bytes: self.sample_bytes,
            ..Setup::default()
        }
    }
}

/// A parser that takes the name of one of `all`.
pub fn choice<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(name))
        .try_map(move |word| all.into_iter().find(|&at| name(at) == word).ok_or("no such choice"))
}

/// What `-e` names: the agent's modules, and the page map, which the recorder takes.
#[derive(Clone, Default)]
pub struct Enabled {
    pub selection: Option<Selection>,
    pub page_map: bool,
}

impl Enabled {
    pub fn parse(list: &str) -> Result<Self, <Selection as std::str::FromStr>::Err> {
        let (maps, others): (Vec<_>, Vec<_>) =
            resource::Modules::words(list.as_bytes()).partition(|&word| word == b"pagemap");
        let (page_map, others) = (!maps.is_empty(), others.join(&b','));
        let selection =
            (!page_map || !others.is_empty()).then(|| String::from_utf8_lossy(&others).parse());
        Ok(Self { selection: selection.transpose()?, page_map })
    }
}
