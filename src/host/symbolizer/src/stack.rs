//! A site's stack, and what is known of its frames.

use std::sync::{Arc, OnceLock};

use naming::{Calls, Evidence, Naming};
use symbols::{FrameKind, Library, Location, SourceFrame};

/// A library as one process has it.
#[derive(Debug)]
pub struct Loaded {
    pub library: Library,
    /// Its first address in the process, by which its file is found once its path is stale.
    pub start: u64,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: FrameKind,
    /// For generated code, the process's perf map.
    pub loaded: Option<Arc<Loaded>>,
    /// In the library's file. For another kind it only tells frames apart, and is never shown: no
    /// run-time address is passed on.
    pub address: u64,
    /// Many stacks share this.
    pub(crate) names: Arc<FrameNames>,
}

/// What is known of one address of a library.
#[derive(Debug, Default)]
pub(crate) struct FrameNames {
    pub locations: Vec<Location>,
    /// Whether no more will be learnt of it.
    pub is_final: bool,
    /// For each of its calls, once a stack has needed that.
    pub evidence: OnceLock<Vec<Evidence>>,
}

impl Frame {
    /// One that has no names yet.
    pub fn new(kind: FrameKind, loaded: Arc<Loaded>, address: u64) -> Self {
        Self { kind, loaded: Some(loaded), address, names: Arc::default() }
    }

    /// One of Python's, which `identity` tells from others.
    pub fn python(location: Location, identity: u64) -> Self {
        let names =
            FrameNames { locations: vec![location], is_final: true, ..FrameNames::default() };
        Self { kind: FrameKind::Python, loaded: None, address: identity, names: Arc::new(names) }
    }

    /// Its calls as far as they are known, innermost first.
    pub fn locations(&self) -> &[Location] {
        &self.names.locations
    }

    /// The same, but at least one.
    pub fn calls(&self) -> impl Iterator<Item = SourceFrame<'_>> {
        let library = self.loaded.as_ref().map(|loaded| &loaded.library);
        let address = if self.kind == FrameKind::Native { self.address } else { 0 };
        SourceFrame::all(&self.names.locations, self.kind, library, address)
    }
}

/// The frames of a site, innermost first. A [`crate::Symbolizer`] fills in their names.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub frames: Vec<Frame>,
    /// Whether outer frames are missing.
    pub truncated: bool,
    /// A function that is named along with it: the start of a thread that was created there.
    pub start: Option<Frame>,
}

impl Stack {
    /// Its calls, inlined ones included.
    pub fn calls(&self) -> impl Iterator<Item = SourceFrame<'_>> {
        self.frames.iter().flat_map(Frame::calls)
    }

    /// Its calls with the user's line among them. Frames keep what `naming` says of them, so it
    /// must be the same each time.
    pub fn judge(&self, naming: &Naming) -> Calls<'_> {
        let judged = self.frames.iter().flat_map(|frame| {
            let judge = || frame.calls().map(|call| naming.judge(&call)).collect();
            frame.calls().zip(frame.names.evidence.get_or_init(judge).iter().copied())
        });
        Calls::new(judged.collect())
    }

    /// Whether the user's line is known, although outer frames may still lack names.
    pub fn is_named(&self, naming: &Naming) -> bool {
        let are_final =
            self.frames.iter().flat_map(|frame| frame.calls().map(|_| frame.names.is_final));
        self.is_final() || are_final.take(self.judge(naming).decisive()).all(|is_final| is_final)
    }

    /// The name of [`Self::start`].
    pub fn start_function(&self) -> Option<Vec<u8>> {
        Some(self.start.as_ref()?.calls().last()?.function())
    }

    /// Whether every frame will stay as it is.
    pub fn is_final(&self) -> bool {
        self.frames.iter().chain(&self.start).all(|frame| frame.names.is_final)
    }

    /// Whether it passes through code that is in no library, such as a JIT compiler's.
    pub fn has_anonymous_code(&self) -> bool {
        self.frames.iter().any(|frame| frame.kind == FrameKind::Jit)
    }
}
