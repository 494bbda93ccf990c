//! The totals of each resource: per thread for the heap and transfers, and shared for the rest.

pub mod amounts;
pub mod limits;
pub mod local;
pub mod pace;
pub mod sampler;
pub mod shared;
pub mod slots;
pub mod thread_counters;
