//! Why resident memory is not the size of the heap, in words.

use ledger::private::Allocator;
use text::size;

use crate::Usage;

/// Less is not worth a word, and nor is less than this fraction of the whole.
const MIN_BYTES: u64 = 8 << 20;
const MIN_FRACTION: u64 = 5;

impl Usage {
    /// Whether so much of `resident` bytes is retained that a user may take it for a leak.
    fn retains_much(&self, resident: u64) -> bool {
        self.retained >= MIN_BYTES.max(resident / MIN_FRACTION)
    }

    /// A sentence on how much of `resident` bytes is retained, if that is much. A heap that is known
    /// to leak may be the cause of that too.
    pub fn retention(&self, resident: u64, is_leaking: bool) -> Option<String> {
        let arenas = (self.arenas > 1).then(|| format!(" in {} arenas", self.arenas));
        self.retains_much(resident).then(|| {
            format!(
                "{}{} of the {} resident is {}, and {} retains it{}.",
                if self.is_lower_bound { "At least " } else { "" },
                size(self.retained.min(resident)),
                size(resident),
                match is_leaking {
                    true => "free, but may share its pages with the leak",
                    false => "no leak: it is free",
                },
                self.allocator.name(),
                arenas.unwrap_or_default(),
            )
        })
    }

    /// A sentence on how to make the allocator retain less.
    pub fn remedy(&self) -> &'static str {
        match self.allocator {
            Allocator::Glibc if self.arenas > 2 => {
                "MALLOC_ARENA_MAX=2 makes threads share what is free, and malloc_trim(0) gives it back."
            }
            Allocator::Glibc => {
                "malloc_trim(0) gives free pages back, and MALLOC_MMAP_THRESHOLD_=65536 those of large blocks at once."
            }
            Allocator::Jemalloc => {
                "MALLOC_CONF=background_thread:true,dirty_decay_ms:1000 gives free pages back, also when idle."
            }
            Allocator::Tcmalloc => {
                "TCMALLOC_AGGRESSIVE_DECOMMIT=true or MallocExtension_ReleaseFreeMemory() gives free pages back."
            }
            Allocator::Mimalloc => {
                "mi_collect(true) gives free pages back, and MIMALLOC_PURGE_DELAY=0 does so at once (before 2.1, MIMALLOC_DECOMMIT_DELAY=0)."
            }
            Allocator::Musl | Allocator::Other => {
                "Its own settings may make it give free pages back."
            }
        }
    }

    /// A sentence on how much of `live` bytes is not resident, if that is much.
    pub fn absence(&self, live: u64) -> Option<String> {
        (self.absent >= MIN_BYTES.max(live / MIN_FRACTION)).then(|| {
            format!(
                "{} of the live heap is not resident: it was never touched, or is in swap.",
                size(self.absent)
            )
        })
    }
}
