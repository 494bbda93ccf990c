//! What is known of CPython: where each version keeps its frames, and how it encodes their lines.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod layout;
pub mod lines;
