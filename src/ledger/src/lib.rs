//! The ledger: one small shared file in which a process image keeps its counts.
//!
//! [`layout`] is the file as the agent maps and writes it, and needs no std. The
//! rest reads ledgers from outside. It copies bytes out and never maps the file,
//! so whatever the owner does to it cannot fault a reader.

#![cfg_attr(not(feature = "reader"), no_std)]
#![deny(unsafe_code)]

pub mod layout;
pub mod name;
#[cfg(feature = "reader")]
mod reader;
pub mod rings;

#[cfg(feature = "reader")]
pub use reader::*;
