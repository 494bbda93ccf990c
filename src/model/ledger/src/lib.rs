//! The ledger: one small shared file in which a process image keeps its counts.
//!
//! This is the file as the agent maps and writes it. The `ledgers` crate reads it from outside.

#![no_std]
#![forbid(unsafe_code)]

pub mod attach;
pub mod detour;
pub mod hash;
pub mod hold;
pub mod killed;
pub mod layout;
pub mod name;
pub mod private;
pub mod record;
pub mod rings;
pub mod room;
