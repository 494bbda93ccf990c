//! librtrace.so: the agent that is preloaded into a traced program.
//!
//! Wrappers of libc's functions ([`entry`]) report to [`event`], which counts in the
//! ledger. The agent is a guest, and keeps these rules:
//!
//! - It starts no thread, handles no signal and keeps no descriptor open.
//! - It never calls the program's allocator or a function that may be wrapped. Its
//!   system calls are made directly ([`base::sys`]), so `errno` stays as it was.
//! - It cannot panic: a path that could fails the link.
//! - It holds no lock across a wrapped call, and waits for none for ever.
//!
//! The modules below are its layers, lowest first. A file imports only from its own layer and
//! from lower ones, and never in a circle.

#![cfg_attr(not(test), no_std)]
// Without the exports, which only the shared object has, nothing here is reachable.
#![cfg_attr(not(panic = "abort"), allow(dead_code))]

// What depends on the processor.
mod arch;

// System calls, private memory, locks and strings.
mod base;

// The process image: its settings and its ledger.
mod image;

// The totals of each resource, and each thread's counters.
mod count;

// Call sites, rings, stacks, and the tables of what is live.
mod store;

// Finding an allocator that is linked in, and diverting its entry points.
mod linked;

// Starting an image after exec or fork. Only the layers above this may cause that.
mod lifecycle;

// The same in a process that was already running, and its end there.
mod late_start;

// The path that every event takes.
mod event;

// What the program and the loader call: wrappers, the C API, the constructor and destructor.
mod entry;

preload::private_mem_functions!();
