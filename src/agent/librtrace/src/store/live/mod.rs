//! What the agent must know of each live resource in order to count its release.

pub mod block_sizes;
pub mod breaks;
pub mod children;
pub mod declared;
pub mod descriptors;
pub mod heap_sizes;
pub mod ids;
pub mod linked_heap;
pub mod mappings;
pub mod page_sizes;
pub mod segments;
pub mod threads;
pub mod watches;
