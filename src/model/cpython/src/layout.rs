//! The offsets of the fields that lead from a thread's state to the file, function and line of each
//! of its frames, on a 64-bit system.

/// How a thread's frames are linked, and what each run of the evaluator leaves on the C stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chain {
    /// 3.10: each frame is an object, and has a run and a `cframe` of its own.
    Objects,
    /// 3.11: each run has a `cframe`, which points to its innermost frame.
    Runs,
    /// From 3.12: each run begins with an entry frame, which lies on the C stack.
    Entries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub chain: Chain,
    pub thread: Thread,
    pub frame: Frame,
    pub code: Code,
    pub text: Text,
    /// An object's type.
    pub object_type: usize,
    /// How many items an object has: a string's characters, or a code object's instructions.
    pub length: usize,
    /// The content of a `bytes`.
    pub bytes: usize,
}

/// A thread's state. A `cframe` of 0 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    pub cframe: usize,
    /// The innermost frame, which lies in the `cframe` in 3.11 and 3.12.
    pub frame: usize,
    pub is_frame_in_cframe: bool,
    /// In a `cframe`, that of the run further out.
    pub outer_cframe: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub previous: usize,
    pub code: usize,
    /// A pointer to the instruction or, in 3.10, its 32-bit index.
    pub instruction: usize,
    /// A byte: [`Self::GENERATORS`], from [`Self::ENTRY`] on, or another.
    pub owner: usize,
    /// Which of the code's copies of its instructions the thread runs, or 0 if there is only one.
    pub copy: usize,
    /// In 3.10: its generator or null, and a 32-bit number that is negative while it runs.
    pub generator: usize,
    pub stack_depth: usize,
    /// Covers all of these.
    pub size: usize,
}

impl Frame {
    pub const GENERATORS: u8 = 1;
    pub const ENTRY: u8 = 3;
}

/// A code object. A field of 0 is one that the version lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub file: usize,
    /// The qualified name, except in 3.10.
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    /// A 32-bit number that no other code object of its interpreter has had, or 0.
    pub version: usize,
    /// The index of the instruction before which a frame is still being set up.
    pub first_traceable: usize,
    /// A pointer to a count and then the pointers to the threads' copies of the instructions.
    pub copies: usize,
    /// Where the instructions begin, after all of these.
    pub size: usize,
}

/// A string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text {
    /// -1 until it has been computed.
    pub hash: usize,
    pub state: usize,
    /// In the state, the first of three bits for the bytes of a character. The next tells that the
    /// characters follow the object, and the one after that they are ASCII.
    pub width_bit: u32,
    pub ascii: usize,
    pub other: usize,
}

impl Layout {
    /// That of CPython 3.`minor`, if it is known.
    pub fn of(minor: u8, is_free_threaded: bool) -> Option<Self> {
        if !(if is_free_threaded { 13 } else { 10 }..=15).contains(&minor) {
            return None;
        }
        let head = if is_free_threaded { 16 } else { 0 };
        let has_copies = is_free_threaded && minor >= 14;
        let (chain, cframe, frame, outer_cframe) = match minor {
            10 => (Chain::Objects, 48, 24, 8),
            11 => (Chain::Runs, 56, 8, 16),
            12 => (Chain::Entries, 56, 0, 8),
            _ => (Chain::Entries, 0, 72, 0),
        };
        let is_frame_in_cframe = matches!(minor, 11 | 12);
        let thread = Thread { cframe, frame, is_frame_in_cframe, outer_cframe };
        let frame = Frame {
            previous: 8,
            code: 0,
            instruction: 56,
            owner: 70,
            copy: 0,
            generator: 0,
            stack_depth: 0,
            size: 72,
        };
        let frame = match minor {
            10 => Frame {
                previous: 24,
                code: 32,
                instruction: 96,
                owner: 0,
                copy: 0,
                generator: 88,
                stack_depth: 80,
                size: 104,
            },
            11 => Frame { previous: 48, code: 32, owner: 69, ..frame },
            12 | 13 => frame,
            _ if has_copies => Frame { owner: 78, copy: 72, size: 80, ..frame },
            _ => Frame { owner: 74, size: 80, ..frame },
        };
        let (first_traceable, size) = match minor {
            10 => (0, 128),
            11 => (168, 184),
            12 => (176, 192),
            13 => (184 + head, 200 + head),
            _ => (192 + head, if has_copies { 232 } else { 208 }),
        };
        let (file, name, first_line, line_table, version) = match minor {
            10 => (104, 112, 40, 120, 0),
            11 => (112, 128, 72, 136, 0),
            _ => (112 + head, 128 + head, 68 + head, 136 + head, 92 + head),
        };
        let copies = if has_copies { 224 } else { 0 };
        let code =
            Code { file, name, first_line, line_table, version, first_traceable, copies, size };
        let (ascii, other) = if minor < 12 { (48, 72) } else { (40 + head, 56 + head) };
        let width_bit = if has_copies { 8 } else { 2 };
        let text = Text { hash: 24 + head, state: 32 + head, width_bit, ascii, other };
        let (object_type, length, bytes) = (8 + head, 16 + head, 32 + head);
        Some(Self { chain, thread, frame, code, text, object_type, length, bytes })
    }
}
