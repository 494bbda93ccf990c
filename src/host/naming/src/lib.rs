//! Which call of a stack is the user's own, and the names and groups that follow from it.
//!
//! [`Naming`] gives the [`Evidence`] of one call, which is the same in every stack and so can be
//! kept. [`Calls`] weighs that of a whole stack. Every command names its sites in this way.

#![forbid(unsafe_code)]

mod calls;
mod choice;
mod group;
mod managed;
mod origin;
mod role;
mod rules;
pub mod width;

pub use calls::{Calls, Excerpt};
pub use group::{GroupKey, Grouping};
pub use rules::{Evidence, Marks, Naming};
pub use width::without_callee;

#[cfg(test)]
mod tests;
