//! The one path that every event of every module takes.
//!
//! A release is reported before the real call where that cannot fail, and an acquisition
//! always after it, so that no thread is seen to get an id before another has let it go.

pub mod abandon;
pub mod by_id;
pub mod children;
pub mod descriptors;
pub mod heap;
pub mod mappings;
pub mod python;
pub mod report;
pub mod sample_and_trace;
pub mod scan;
pub mod threads;
pub mod watches;
