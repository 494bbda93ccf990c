//! The plain values that pass between the layers.

use ledger::layout::LedgerMemory;
use resource::{Function, Module, Modules, Resource, Rule};

/// One acquisition or release.
#[derive(Clone, Copy)]
pub struct Event {
    pub resource: Resource,
    pub function: Function,
    pub id: u64,
    /// The bytes granted, or 0 for a resource without a size.
    pub size: u64,
}

/// The call site that a live id is counted under. Whoever keeps the id keeps this with it.
///
/// The low half is one more than the site's index, and the rest one more than the number of the
/// id's candidate for an example. The highest bit is never set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site(pub u32);

impl Site {
    pub const NONE: Self = Self(0);
    pub const MAX_CANDIDATES: usize = (1 << 15) - 1;

    pub fn from_index(index: usize) -> Self {
        Self(index as u32 + 1)
    }

    /// The site's index in the private table.
    pub fn index(self) -> Option<usize> {
        usize::from(self.0 as u16).checked_sub(1)
    }

    pub fn with_candidate(self, number: usize) -> Self {
        Self(self.0 | (number as u32 + 1) << 16)
    }

    pub fn candidate(self) -> Option<usize> {
        (self.0 as usize >> 16).checked_sub(1)
    }
}

/// The two ledgers of a forked child, while it makes its own.
///
/// The parent runs on and changes its ledger meanwhile. So what was true at the fork must come
/// from private memory, and only declarations may be copied from `parent`. If there are none,
/// the child's ledger may be mapped over the parent's, so that both fields are the same memory.
#[derive(Clone, Copy)]
pub struct Fork<'a> {
    pub parent: &'a LedgerMemory,
    pub child: &'a LedgerMemory,
}

impl Fork<'_> {
    /// Whether the child holds what its parent did. Shared memory objects and segments belong
    /// to the host, and are counted by their creator alone; threads and children stay the
    /// parent's; and a flow is never held at all.
    pub fn inherits(self, resource: Resource) -> bool {
        // A declaration that found no room has no page, and reading it could raise SIGBUS.
        let declared = self.parent.header.status.customs.get();
        let modules = Modules(self.child.header.control.modules.get());
        resource.custom_index().is_none_or(|index| (index as u64) < declared)
            && (resource != Resource::PYTHON || modules.contains(Module::Python))
            && self.parent.shape(resource).rule != Rule::Flow
            && !matches!(
                resource,
                Resource::SHM_OBJECT | Resource::SEGMENT | Resource::THREAD | Resource::CHILD
            )
    }
}

/// The number of a function in the table, found at compile time.
macro_rules! function {
    ($name:expr) => {
        const { resource::Function::named($name) }
    };
}
pub(crate) use function;
