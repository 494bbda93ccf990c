//! What the agent could not count.

macro_rules! gaps {
    ($($bit:literal $id:ident $name:literal $meaning:literal;)*) => {
        /// A reason why a process's figures are incomplete. Its number is its bit in [`Gaps`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Gap {
            $(#[doc = $meaning] $id = $bit,)*
        }

        impl Gap {
            /// Every gap, by number.
            pub const ALL: &[Self] = &[$(Self::$id),*];

            /// Its name in metrics and JSON.
            pub fn name(self) -> &'static str {
                match self { $(Self::$id => $name,)* }
            }

            /// What it means for the figures, as a clause.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$id => $meaning,)* }
            }
        }
    };
}

gaps! {
    0 OwnAllocator "own-allocator"
        "the program has its own allocator, or one was preloaded before the agent, so its heap cannot be seen";
    1 AllocatorEntries "allocator-entries"
        "the allocator's own functions could not be wrapped, or one freed a whole heap, so some events are missed";
    2 DeepBind "deep-bind"
        "a library was loaded with RTLD_DEEPBIND or dlmopen, so its calls bypass the agent";
    3 Negative "negative"
        "more was released than was seen to be acquired, so a live figure is clamped at zero";
    4 Sandboxed "sandboxed"
        "the program installed a seccomp filter, so the agent avoids some system calls and cannot follow a fork";
    5 UncountedChild "uncounted-child"
        "a forked child could not make a ledger and is not counted";
    6 UntracedExec "untraced-exec"
        "a program was started without the agent and is not counted";
    7 MissedEvents "missed-events"
        "the agent had no memory for a table or found it busy, or was interrupted, so some events are not counted";
    8 BadSetting "bad-setting"
        "an RTRACE_ variable has a value that the agent does not know, and was ignored";
    9 AllocatorNotPatched "allocator-not-patched"
        "an allocator is linked in, and is counted only with --linked-allocator patch or RTRACE_LINKED_ALLOCATOR=patch";
    10 AllocatorStripped "allocator-stripped"
        "an allocator is linked in, and cannot be counted without the symbols of its file or a debug file";
    11 AllocatorInlined "allocator-inlined"
        "an allocator is linked in, and cannot be counted since the compiler has merged its code with its callers'";
    12 AllocatorUnpatchable "allocator-unpatchable"
        "an allocator is linked in, and cannot be counted since one of its functions has a breakpoint or no room for a jump";
    13 CodeProtected "code-protected"
        "an allocator is linked in, and cannot be counted since the process may not change its code";
    14 AllocatorUnsupported "allocator-unsupported"
        "an allocator is linked in that cannot be counted: it is an unknown one, a second one, or in a library from dlopen";
    15 NoDetour "no-detour"
        "an allocator is linked in, and cannot be counted since librtrace-detour.so is not beside the agent";
    16 Unwrapped "unwrapped"
        "the agent was attached, and could not lead all calls of libc's functions to itself, so some events are missed";
}

/// The functions by which a sanitizer is known. Each has an allocator that must be left alone.
pub const SANITIZERS: [&str; 4] = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init"];

/// A set of gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gaps(pub u64);

impl Gaps {
    /// The reasons for which an allocator that is linked in is not counted.
    pub const OF_LINKED_ALLOCATOR: Self = Self(0)
        .with(Gap::AllocatorNotPatched)
        .with(Gap::AllocatorStripped)
        .with(Gap::AllocatorInlined)
        .with(Gap::AllocatorUnpatchable)
        .with(Gap::CodeProtected)
        .with(Gap::AllocatorUnsupported)
        .with(Gap::NoDetour);

    /// This set and `gap`.
    pub const fn with(self, gap: Gap) -> Self {
        Self(self.0 | 1 << gap as u32)
    }

    /// The gaps of either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether it holds `gap`.
    pub const fn contains(self, gap: Gap) -> bool {
        self.0 >> gap as u32 & 1 != 0
    }

    /// Its members, by number.
    pub fn iter(self) -> impl Iterator<Item = Gap> {
        Gap::ALL.iter().copied().filter(move |&gap| self.contains(gap))
    }
}
