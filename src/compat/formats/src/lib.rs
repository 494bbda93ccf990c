//! The text and binary formats of sp-rtrace.
//!
//! A [`Source`] is a trace in either of them or in rtrace's own, known by its content. Reading it
//! streams its [`Call`]s and gathers all else in a [`Listing`]. From there [`import()`] makes a
//! [`trace::Trace`] for the analyses, and a [`Postproc`] writes the text format.
//!
//! [`module_config`] reads the configuration of its module generator.

#![forbid(unsafe_code)]

mod attachments;
mod binary;
mod buffer;
mod export;
mod import;
mod leaks;
mod line;
mod listing;
pub mod lists;
pub mod module_config;
mod postproc;
mod resolve;
mod source;
mod text;
mod write;

pub use export::{has_several_types, type_names};
pub use import::{Imported, import, import_to};
pub use leaks::Leaks;
pub use listing::{
    Backtrace, Call, DAY_MS, Frame, Header, Heap, Listing, Mapping, Notice, Severity, Type,
};
pub use postproc::{CodeRange, Order, Postproc, Selection};
pub use resolve::{Method, Resolver};
pub use source::{Consumer, Error, Source};
