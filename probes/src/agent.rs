//! Provider `rtrace`: one probe for each kind of event.
//!
//! A probe is one `nop` and an ELF note, with no semaphore, so it calls nothing and
//! needs no set-up. Arguments are numbers only: a tracer cannot read a string from a
//! page that the program has not touched. The tapset gives the numbers their names.

use probe::probe;
use resource::{Function, Resource};

/// Fires `rtrace:alloc`: `function` acquired `id` of `size` bytes, inside the contexts of a mask.
#[inline(always)]
pub fn alloc(resource: Resource, id: u64, size: u64, function: Function, context: u32) {
    probe!(rtrace, alloc, resource.number(), id, size, function.0, context);
}

/// Fires `rtrace:free`: `function` released `id` of `size` bytes, inside the contexts of a mask.
#[inline(always)]
pub fn free(resource: Resource, id: u64, size: u64, function: Function, context: u32) {
    probe!(rtrace, free, resource.number(), id, size, function.0, context);
}

/// Fires `rtrace:fail`: `function` was asked for `size` bytes and failed with `errno`.
#[inline(always)]
pub fn fail(resource: Resource, size: u64, function: Function, errno: i32) {
    probe!(rtrace, fail, resource.number(), size, function.0, errno);
}
