//! From the changing stack of each ring to the trace's tree of stacks.

use foldhash::HashMap;
use ledger::hash::mix;
use ledger::layout::{Frame, FrameKind, PythonFunction};
use ledger::record::{CACHED_STACKS, CopiedWord};
use processes::NamespacePid;
use scan::{Caller, Role};
use symbols::perf_map;
use trace::{FrameId, Library, LibraryId, Location, StackId};

use crate::writer::Writer;

/// One frame of a ring's stack, with what is known of the stack from its root to that frame.
#[derive(Clone, Copy, Default)]
struct Level {
    frame: u64,
    /// A hash of the program's frames so far, which is compared in place of the frames. Among ten
    /// million stacks, the chance of any collision is three in a million.
    hash: u64,
    /// The trace's id of the stack so far, or `NONE` if that is not known.
    stack: StackId,
}

/// The last stack of a ring, outermost first.
#[derive(Default)]
pub struct RingStack {
    /// The entries from `length` on are stale.
    levels: Vec<Level>,
    length: usize,
    truncated: bool,
    stack: StackId,
    /// No stack, and then earlier ones by the numbers that the agent gave them.
    cached: Vec<StackId>,
    /// Whose code made the call, for each of those.
    callers: Vec<Caller>,
}

impl RingStack {
    /// Keeps the last stack under a number.
    pub fn cache(&mut self, number: u64, stacks: &Stacks) {
        let place = 1 + number as usize % CACHED_STACKS;
        self.cached.resize(1 + CACHED_STACKS, StackId::NONE);
        self.callers.resize(1 + CACHED_STACKS, Caller::default());
        (self.cached[place], self.callers[place]) = (self.stack, stacks.caller(self.stack));
    }

    #[inline(always)]
    pub fn caller_by_short_number(&self, number: usize) -> Caller {
        self.callers.get(number).copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn cached(&self, number: usize) -> Option<StackId> {
        self.cached.get(1 + number).copied()
    }

    /// By [`Short::stack`](ledger::record::Short::stack).
    #[inline(always)]
    pub fn by_short_number(&self) -> &[StackId] {
        if self.cached.is_empty() { &[StackId::NONE] } else { &self.cached }
    }
}

/// The stacks of one process image.
pub struct Stacks {
    max_frames: usize,
    /// By the agent's number for the library.
    libraries: HashMap<usize, (LibraryId, Role)>,
    /// The text of each Python function, by its key.
    functions: HashMap<u64, Vec<u8>>,
    /// The process's perf map, and whether any frame is to be named from it.
    perf_map: Library,
    has_generated_code: bool,
    callers: HashMap<StackId, Caller>,
    /// By [`Level::hash`], so that an event costs one look-up however many of its frames changed.
    by_hash: HashMap<u64, StackId>,
}

impl Stacks {
    pub fn new(max_frames: usize, pid: NamespacePid) -> Self {
        Self {
            max_frames,
            libraries: HashMap::default(),
            functions: HashMap::default(),
            perf_map: perf_map::library(pid.get()),
            has_generated_code: false,
            callers: HashMap::default(),
            by_hash: HashMap::default(),
        }
    }

    /// Says which library has one of the agent's numbers from now on.
    pub fn set_library(&mut self, number: usize, library: LibraryId, role: Role) {
        if self.libraries.insert(number, (library, role)).is_some() {
            self.by_hash.clear();
        }
    }

    pub fn add_function(&mut self, function: PythonFunction<'_>) {
        self.functions.entry(function.key()).or_insert_with(|| function.0.into());
    }

    /// The process's perf map, once a frame needs it.
    pub fn perf_map(&self) -> Option<&Library> {
        self.has_generated_code.then_some(&self.perf_map)
    }

    /// `None` if the agent has not listed its library.
    pub fn frame_id(&mut self, frame: Frame, writer: &mut Writer) -> Option<FrameId> {
        if let Some((key, line)) = frame.python_line() {
            let names =
                || vec![Location::in_python(self.functions.get(&key).map(Vec::as_slice), line)];
            let place = trace::Frame { kind: FrameKind::Python, library: None, address: frame.0 };
            return Some(writer.named_frame(place, names));
        }
        self.has_generated_code |= frame.library().is_none();
        let (kind, library) = match frame.library() {
            Some(number) => (FrameKind::Native, self.libraries.get(&number)?.0),
            None => (FrameKind::Jit, writer.library(&self.perf_map)),
        };
        Some(writer.frame(trace::Frame { kind, library: Some(library), address: frame.address() }))
    }

    /// Whose code made the call that has this stack.
    pub fn caller(&self, stack: StackId) -> Caller {
        self.callers.get(&stack).copied().unwrap_or_default()
    }

    /// Applies a record's change to its ring's stack, and returns the id of the result.
    /// Returns `None` if the change does not fit that stack.
    #[inline(never)]
    pub fn apply(
        &mut self,
        ring: &mut RingStack,
        kept: usize,
        truncated: bool,
        frames: &[CopiedWord],
        writer: &mut Writer,
    ) -> Option<StackId> {
        let length = kept + frames.len();
        if kept > ring.length {
            return None;
        }
        if ring.levels.len() < length || ring.truncated != truncated {
            ring.levels.resize(length.max(ring.levels.len()), Level::default());
            ring.levels.iter_mut().for_each(|level| level.stack = StackId::NONE);
        }
        let (kept, added) = ring.levels[..length].split_at_mut(kept);
        let mut hash = kept.last().map_or(0, |level| level.hash);
        for (level, frame) in
            added.iter_mut().zip(frames.iter().map(|&frame| u64::from_ne_bytes(frame)))
        {
            hash = if Frame(frame).is_own() { hash } else { mix(!hash, frame) };
            *level = Level { frame, hash, stack: StackId::NONE };
        }
        (ring.length, ring.truncated) = (length, truncated);
        let hash = hash ^ u64::from(truncated);
        ring.stack = match self.by_hash.get(&hash) {
            Some(&stack) => stack,
            None => self.intern(ring, hash, writer)?,
        };
        Some(ring.stack)
    }

    #[cold]
    #[inline(never)]
    fn intern(&mut self, ring: &mut RingStack, hash: u64, writer: &mut Writer) -> Option<StackId> {
        let levels = &mut ring.levels[..ring.length];
        let is_program_frame = |level: &Level| !Frame(level.frame).is_own();
        let depth = if levels.len() > self.max_frames {
            levels.iter().filter(|level| is_program_frame(level)).count()
        } else {
            0
        };
        let cut = depth.saturating_sub(self.max_frames);
        let root = if cut > 0 || ring.truncated { StackId::TRUNCATED } else { StackId::NONE };
        // A stack that is cut to `max_frames` has another root, so the ids of its levels do not apply.
        let base = levels.iter().rposition(|level| cut == 0 && level.stack != StackId::NONE);
        let (mut stack, done) = base.map_or((root, 0), |base| (levels[base].stack, base + 1));
        for level in levels[done..].iter_mut().filter(|level| is_program_frame(level)).skip(cut) {
            let frame = self.frame_id(Frame(level.frame), writer)?;
            stack = writer.stack(stack, frame);
            if cut == 0 {
                level.stack = stack;
            }
        }
        let role = |frame: &Frame| {
            frame
                .library()
                .and_then(|it| self.libraries.get(&it))
                .map(|it| it.1)
                .unwrap_or_default()
        };
        let mut frames = levels
            .iter()
            .rev()
            .map(|level| Frame(level.frame))
            .filter(|it| !it.is_own())
            .peekable();
        let innermost = frames.peek().map(role).unwrap_or_default();
        let call = frames
            .find(|frame| !role(frame).is_runtime())
            .map_or(0, |frame| frame.address() as u16);
        self.callers.insert(stack, Caller { role: innermost, call });
        self.by_hash.insert(hash, stack);
        Some(stack)
    }
}
