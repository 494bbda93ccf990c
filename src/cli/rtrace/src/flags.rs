//! Flags that several commands share.

pub use frontend::flags::{Enabled, choice, hex, percent};
use launch::{Selection, Setup};
use naming::{Grouping, Marks};
use resource::env::LinkedAllocator;
use resource::{Level, Module};

/// How the agent counts.
#[derive(clap::Args)]
#[group(skip)]
pub struct Agent {
    #[command(flatten)]
    counting: Counting,
    #[command(flatten)]
    program: Program,
}

/// What it counts, and how closely.
#[derive(clap::Args)]
#[group(skip)]
pub struct Counting {
    /// The modules that count, separated by commas or colons [default: memory,file,shmposix,shmsysv,thread,child]
    #[arg(short = 'e', long, value_name = "MODULES")]
    modules: Option<Selection>,
    /// How much to keep: exact totals, or also totals for each call site [default: sample]
    #[arg(long, value_parser = choice([Level::Count, Level::Sample], Level::name))]
    level: Option<Level>,
    /// Fix the mean number of bytes between samples of the heap [default: it adapts, from 4k to 512k]
    #[arg(long, value_name = "SIZE", value_parser = sample_bytes)]
    sample_bytes: Option<u64>,
}

/// What the agent does about the parts of a program.
#[derive(clap::Args)]
#[group(skip)]
pub struct Program {
    /// If jemalloc, tcmalloc or mimalloc is linked in: count it by changing its code, say that it is not counted, or do not look [default: patch in check, record and stat; else warn]
    #[arg(long, value_name = "ACTION", value_parser = choice(LinkedAllocator::ALL, LinkedAllocator::name))]
    linked_allocator: Option<LinkedAllocator>,
    /// Leave the frames of Python code out of stacks
    #[arg(long)]
    no_python_frames: bool,
}

impl Program {
    pub fn setup(&self) -> Setup {
        let Self { linked_allocator, no_python_frames } = *self;
        Setup { linked_allocator, no_python_frames, ..Setup::default() }
    }
}

fn sample_bytes(text: &str) -> anyhow::Result<u64> {
    let (bytes, max) = (text::range::size(text)?, resource::env::MAX_SAMPLE_BYTES);
    anyhow::ensure!((1..=max).contains(&bytes), "give a size from 1 to {}M", max >> 20);
    Ok(bytes)
}

impl Counting {
    pub fn setup(self) -> Setup {
        let Self { modules, level, sample_bytes } = self;
        Setup { selection: modules, level, sample_bytes, ..Setup::default() }
    }
}

impl Agent {
    pub fn setup(self) -> Setup {
        let Program { linked_allocator, no_python_frames } = self.program;
        Setup { linked_allocator, no_python_frames, ..self.counting.setup() }
    }
}

/// How sites are named and pooled.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Naming")]
pub struct Sites {
    /// Pool the stacks that share this part of your own line [default: line, or stack in JSON]
    #[arg(long, value_name = "WHAT")]
    pub group: Option<Grouping>,
    #[command(flatten)]
    pub marks: Marks,
}

/// With the modules that a scan needs: it finds blocks through the first, and roots through the others.
pub fn for_scan(mut selection: Selection) -> Selection {
    selection.modules =
        selection.modules.with(Module::Memory).with(Module::ShmPosix).with(Module::Thread);
    selection
}
