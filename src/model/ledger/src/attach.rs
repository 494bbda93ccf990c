//! The call by which `rtrace attach` and `rtrace detach` command the agent of a running process.
//!
//! The caller loads the agent by a path that begins with [`resource::env::ATTACHED_PATH`], after which
//! it does nothing until it gets a [`Request`]. That comes from one of the program's threads, with
//! its signals blocked and the loader's lock held. An agent outlives upgrades, so fields are only added.

/// The agent's `void (struct Request *)`.
pub const ENTRY: &str = "rtrace_agent_attach";

/// The values of [`Request::order`].
pub const ATTACH: u64 = 1;
pub const DETACH: u64 = 2;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Request {
    /// The agent writes the number of an [`Outcome`] here.
    pub outcome: u64,
    pub order: u64,
    /// The address of a list such as `environ`, with the agent's variables.
    pub environment: u64,
    /// An estimate of the blocks and the bytes that the heap holds.
    pub heap_count: u64,
    pub heap_bytes: u64,
    /// The address of a list of words outside the loaded objects that point to a wrapped function or
    /// to a wrapper, and how many such words were found. The list has at most [`MAX_COPIES`].
    pub copies: u64,
    pub copy_count: u64,
}

pub const MAX_COPIES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done = 1,
    /// It was attached, or detached, already.
    Unchanged = 2,
    /// It could not make a ledger, and has changed nothing.
    NoLedger = 3,
    /// It is being recorded, and stays attached.
    Recorded = 4,
    /// The agent came with the program, and takes no orders.
    Preloaded = 5,
}

impl Outcome {
    pub fn from_number(number: u64) -> Option<Self> {
        let all = [Self::Done, Self::Unchanged, Self::NoLedger, Self::Recorded, Self::Preloaded];
        all.into_iter().find(|&outcome| outcome as u64 == number)
    }
}
