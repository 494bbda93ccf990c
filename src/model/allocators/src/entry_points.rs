//! The functions through which a program gets blocks from an allocator, and gives them back.
//!
//! A name is a prefix and a stem. The stem tells what the function does with which argument.

use resource::Function;

/// The arguments, by index, whose product is the requested size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub each: u8,
    pub count: u8,
}

impl Size {
    /// As `count`, for a size that is one argument.
    pub const ONE: u8 = u8::MAX;
    /// The first argument alone.
    pub const FIRST: Self = at(0);
}

/// What a function does. The numbers are indexes of arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Shape {
    /// Frees its first argument.
    Release,
    /// The same, with jemalloc's flags, which may name a cache.
    ReleaseWithFlags(u8),
    /// As `Release`, unless the block is another allocator's.
    ReleaseIfOwn,
    /// As `Release`, and stores the size that it had.
    ReleaseAndTell,
    Allocate(Size),
    AllocateZeroed(Size),
    AllocateAligned(Size),
    /// As `posix_memalign`.
    AllocateInto,
    /// As `operator new`: it may run a handler, and may throw.
    New(Size),
    NewAligned(Size),
    /// Returns a new string, whose characters have this many bytes.
    CopyText(u8),
    /// The same, but stores it through its first argument.
    CopyTextInto(u8),
    /// As `realpath`, which returns a new string unless it is given a buffer.
    CopyPath,
    /// Resizes its first argument.
    Resize(Size),
    /// The same, and throws if that fails.
    ResizeOrThrow(Size),
    /// As `Resize`, and frees it if that fails.
    ResizeOrRelease(Size),
    /// As `reallocarr`.
    ResizeInto,
    /// As `xallocx`, which gives the size that the block has afterwards.
    ResizeInPlace,
    /// Takes and frees blocks only for the allocator itself.
    Private,
    /// Makes a heap that the program can destroy whole.
    MakeHeap,
    /// As `mallctl`, some of whose names make, reset or destroy an arena.
    Control,
    /// Frees every block of a heap.
    DestroyHeap,
}

/// A function of an allocator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryPoint {
    pub shape: Shape,
    /// Whether a heap comes before the arguments that the shape describes.
    pub takes_heap: bool,
    /// The name that its events have.
    pub function: Function,
}

/// The prefixes that a stem may have, as a set.
pub type Families = u8;

/// None: the C and C++ libraries have the function too.
pub const STANDARD: Families = 1;
/// None, or one that was chosen when jemalloc was built.
pub const JEMALLOC: Families = 2;
const TCMALLOC: Families = 4;
const MIMALLOC: Families = 8;
const MIMALLOC_HEAP: Families = 16;
const UNDERSCORES: Families = 32;

/// What the names of one family begin with.
#[derive(Clone, Copy)]
pub struct Prefix<'a> {
    pub text: &'a [u8],
    pub family: Families,
}

pub const NO_PREFIX: [Prefix; 2] =
    [Prefix { text: b"", family: STANDARD }, Prefix { text: b"__", family: UNDERSCORES }];
pub const TCMALLOC_PREFIXES: [Prefix; 1] = [Prefix { text: b"tc_", family: TCMALLOC }];
pub const MIMALLOC_PREFIXES: [Prefix; 3] = [
    Prefix { text: b"mi_", family: MIMALLOC },
    Prefix { text: b"mi_heap_", family: MIMALLOC_HEAP },
    Prefix { text: b"mi_theap_", family: MIMALLOC_HEAP },
];

/// It holds no pointer, so the loader has nothing to relocate in the table.
struct Stem {
    text: [u8; 37],
    length: u8,
    families: Families,
    shape: Shape,
    function: Function,
}

impl Stem {
    const fn new(name: &str, families: Families, shape: Shape, function: &str) -> Self {
        let mut text = [0; 37];
        text.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        Self {
            text,
            length: name.len() as u8,
            families,
            shape,
            function: Function::named(function),
        }
    }

    fn text(&self) -> &[u8] {
        self.text.get(..self.length.into()).unwrap_or_default()
    }
}

const fn at(each: u8) -> Size {
    Size { each, count: Size::ONE }
}

const fn times(count: u8, each: u8) -> Size {
    Size { each, count }
}

/// A row has the name of the events, the shape, and for each set of families its stems.
macro_rules! stems {
    ($($function:literal $shape:expr => $($families:expr, [$($stem:literal)*])*;)*) => {
        &[$($($(Stem::new($stem, $families, $shape, $function),)*)*)*]
    };
}

const ALL: Families = STANDARD | JEMALLOC | TCMALLOC | MIMALLOC;
const ANY_HEAP: Families = MIMALLOC | MIMALLOC_HEAP;
const C_MI: Families = STANDARD | MIMALLOC;

#[rustfmt::skip]
static STEMS: &[Stem] = {
    use Shape::*;
    stems! {
        "free" Release => ALL, ["free"] STANDARD | JEMALLOC | TCMALLOC, ["free_sized" "free_aligned_sized"]
            MIMALLOC, ["free_size" "free_size_aligned" "free_aligned" "free_small"]
            STANDARD | TCMALLOC, ["cfree"] STANDARD, ["vfree"] UNDERSCORES, ["libc_free" "libc_cfree"];
        "free" ReleaseAndTell => MIMALLOC, ["ufree"];
        "free" ReleaseIfOwn => MIMALLOC, ["cfree"];
        "dallocx" ReleaseWithFlags(1) => JEMALLOC, ["dallocx"];
        "sdallocx" ReleaseWithFlags(2) => JEMALLOC, ["sdallocx"];
        "operator delete" Release =>
            STANDARD, ["_ZdlPv" "_ZdlPvm" "_ZdlPvRKSt9nothrow_t" "_ZdlPvSt11align_val_t" "_ZdlPvmSt11align_val_t"
                "_ZdlPvSt11align_val_tRKSt9nothrow_t"]
            TCMALLOC, ["delete" "delete_sized" "delete_nothrow" "delete_aligned" "delete_sized_aligned"
                "delete_aligned_nothrow"];
        "operator delete[]" Release =>
            STANDARD, ["_ZdaPv" "_ZdaPvm" "_ZdaPvRKSt9nothrow_t" "_ZdaPvSt11align_val_t" "_ZdaPvmSt11align_val_t"
                "_ZdaPvSt11align_val_tRKSt9nothrow_t"]
            TCMALLOC, ["deletearray" "deletearray_sized" "deletearray_nothrow" "deletearray_aligned"
                "deletearray_sized_aligned" "deletearray_aligned_nothrow"];

        "malloc" Allocate(at(0)) => ALL | MIMALLOC_HEAP, ["malloc"] UNDERSCORES, ["libc_malloc"]
            TCMALLOC, ["malloc_skip_new_handler"] ANY_HEAP, ["malloc_small" "umalloc" "umalloc_small"];
        "malloc" Allocate(times(0, 1)) => ANY_HEAP, ["mallocn"];
        "calloc" AllocateZeroed(at(0)) => ANY_HEAP, ["zalloc" "zalloc_small" "uzalloc_small"];
        "calloc" AllocateZeroed(times(0, 1)) =>
            ALL | MIMALLOC_HEAP, ["calloc"] UNDERSCORES, ["libc_calloc"] MIMALLOC, ["ucalloc"];
        "mallocx" AllocateAligned(at(0)) => JEMALLOC, ["mallocx"];
        "valloc" AllocateAligned(at(0)) => ALL, ["valloc"] UNDERSCORES, ["libc_valloc"];
        "pvalloc" AllocateAligned(at(0)) => ALL, ["pvalloc"] UNDERSCORES, ["libc_pvalloc"];
        "aligned_alloc" AllocateAligned(at(0)) => ANY_HEAP, ["malloc_aligned" "malloc_aligned_at" "umalloc_aligned"
            "zalloc_aligned" "zalloc_aligned_at" "uzalloc_aligned"];
        "aligned_alloc" AllocateAligned(times(0, 1)) => ANY_HEAP, ["calloc_aligned" "calloc_aligned_at"];
        "aligned_alloc" AllocateAligned(at(1)) => ALL | UNDERSCORES, ["aligned_alloc"] STANDARD, ["_aligned_malloc"];
        "memalign" AllocateAligned(at(1)) => ALL, ["memalign"] UNDERSCORES, ["libc_memalign"];
        "posix_memalign" AllocateInto => ALL | UNDERSCORES, ["posix_memalign"];

        "operator new" New(at(0)) => STANDARD, ["_Znwm" "_ZnwmRKSt9nothrow_t"]
            TCMALLOC | MIMALLOC, ["new" "new_nothrow"] MIMALLOC_HEAP, ["alloc_new" "try_new"];
        "operator new" NewAligned(at(0)) => STANDARD, ["_ZnwmSt11align_val_t" "_ZnwmSt11align_val_tRKSt9nothrow_t"]
            TCMALLOC | MIMALLOC, ["new_aligned" "new_aligned_nothrow"];
        "operator new[]" New(at(0)) => STANDARD, ["_Znam" "_ZnamRKSt9nothrow_t"] TCMALLOC, ["newarray" "newarray_nothrow"];
        "operator new[]" New(times(0, 1)) => MIMALLOC, ["new_n"] MIMALLOC_HEAP, ["alloc_new_n"];
        "operator new[]" NewAligned(at(0)) => STANDARD, ["_ZnamSt11align_val_t" "_ZnamSt11align_val_tRKSt9nothrow_t"]
            TCMALLOC, ["newarray_aligned" "newarray_aligned_nothrow"];

        "malloc" CopyText(1) => C_MI | MIMALLOC_HEAP, ["strdup" "strndup"] MIMALLOC, ["mbsdup"];
        "malloc" CopyText(4) => STANDARD, ["wcsdup"];
        // Its characters are `unsigned short`. Were they wider, the search for the end would stop early.
        "malloc" CopyText(2) => MIMALLOC, ["wcsdup"];
        "malloc" CopyTextInto(1) => MIMALLOC, ["dupenv_s"];
        "malloc" CopyTextInto(2) => MIMALLOC, ["wdupenv_s"];
        "malloc" CopyPath => C_MI | MIMALLOC_HEAP, ["realpath"];

        "realloc" Resize(at(1)) => ALL | MIMALLOC_HEAP, ["realloc"] UNDERSCORES, ["libc_realloc"]
            MIMALLOC, ["urealloc"]
            ANY_HEAP, ["realloc_aligned" "realloc_aligned_at" "rezalloc" "rezalloc_aligned" "rezalloc_aligned_at"];
        "realloc" ResizeOrThrow(at(1)) => MIMALLOC, ["new_realloc"];
        "reallocarray" ResizeOrThrow(times(1, 2)) => MIMALLOC, ["new_reallocn"];
        "realloc" ResizeOrRelease(at(1)) => C_MI | MIMALLOC_HEAP, ["reallocf"];
        "reallocarray" Resize(times(1, 2)) => C_MI, ["reallocarray"]
            MIMALLOC, ["aligned_recalloc" "aligned_offset_recalloc"]
            ANY_HEAP, ["reallocn" "recalloc" "recalloc_aligned" "recalloc_aligned_at"];
        "reallocarray" ResizeInto => C_MI, ["reallocarr"];
        "rallocx" Resize(at(1)) => JEMALLOC, ["rallocx"];
        "xallocx" ResizeInPlace => JEMALLOC, ["xallocx"];
        "xallocx" Resize(at(1)) => MIMALLOC, ["expand" "_expand"];

        "unknown" Private => MIMALLOC, ["heap_delete"];
        "unknown" MakeHeap => MIMALLOC, ["heap_new" "heap_new_ex" "heap_new_in_arena"];
        "unknown" DestroyHeap => MIMALLOC, ["heap_destroy" "subproc_destroy"];
        "unknown" Control => JEMALLOC, ["mallctl" "mallctlnametomib"];
    }
};

impl<'a> Prefix<'a> {
    /// The stem of each function that may have this prefix.
    pub fn stems(self) -> impl Iterator<Item = (&'static [u8], EntryPoint)> + use<> {
        let (family, takes_heap) = (self.family, self.family == MIMALLOC_HEAP);
        STEMS.iter().filter(move |stem| stem.families & family != 0).map(move |stem| {
            (stem.text(), EntryPoint { shape: stem.shape, takes_heap, function: stem.function })
        })
    }
}

/// The function of this name, if it has one of the prefixes.
pub fn find(name: &[u8], prefixes: &[Prefix]) -> Option<EntryPoint> {
    prefixes.iter().find_map(|prefix| {
        let wanted = name.strip_prefix(prefix.text)?;
        prefix.stems().find(|&(stem, _)| stem == wanted).map(|(_, entry_point)| entry_point)
    })
}

impl Shape {
    /// Whether the function gives a block without being given one.
    pub fn allocates(self) -> bool {
        use Shape::*;
        matches!(
            self,
            Allocate(_)
                | AllocateZeroed(_)
                | AllocateAligned(_)
                | AllocateInto
                | New(_)
                | NewAligned(_)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_by_its_prefix() {
        let shape = |name: &str| {
            find(name.as_bytes(), &MIMALLOC_PREFIXES).map(|found| (found.shape, found.takes_heap))
        };
        assert_eq!(shape("mi_recalloc"), Some((Shape::Resize(times(1, 2)), false)));
        assert_eq!(shape("mi_heap_recalloc"), Some((Shape::Resize(times(1, 2)), true)));
        assert_eq!(shape("mi_heap_new"), Some((Shape::MakeHeap, false)));
        // mimalloc has a private function of this name, which frees no block of the program's.
        assert_eq!(
            (shape("mi_heap_free"), shape("mi_mallocx"), shape("malloc")),
            (None, None, None)
        );
        assert_eq!(find(b"zalloc", &NO_PREFIX), None);
    }

    #[test]
    fn no_family_has_a_stem_twice() {
        for (index, stem) in STEMS.iter().enumerate() {
            let is_same = |it: &Stem| it.text() == stem.text() && it.families & stem.families != 0;
            assert!(!STEMS[..index].iter().any(is_same), "{}", stem.text().escape_ascii());
        }
    }
}
