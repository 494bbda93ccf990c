//! The C API behind `rtrace.h`, which programs and the separate modules report through.

use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::Ordering::Relaxed;

use ledger::layout::{self, Custom, LedgerMemory};
use ledger::record::MAX_ARGS;
use resource::{Arg, Function, Modules, Resource, Rule, Shape, Value};

use crate::base::strings;
use crate::count::local::local;
use crate::event::{by_id, report};
use crate::image::types::Event;
use crate::lifecycle;
use crate::store::live::declared::{declare, declare_name};
use crate::store::live::ids::LIVE;
use crate::store::table::or_miss;

const SIZED: c_uint = 1;
const COUNTED: c_uint = 2;
const FLOW: c_uint = 4;
const MAX_NAME: usize = 48;

/// `struct rtrace_arg`.
#[repr(C)]
struct RawArg {
    name: *const c_char,
    kind: c_int,
    value: u64,
}

/// The resource with this number and its shape, if the C API may report it.
fn declared(number: c_int) -> Option<(Resource, Shape)> {
    let (ledger, resource) =
        (lifecycle::ledger()?, Resource::from_number(number.try_into().ok()?)?);
    let is_enabled = match resource.info() {
        Some(info) => info.module.is_separate() && lifecycle::counts(info.module),
        None => {
            u64::from(resource.number() - Resource::FIRST_CUSTOM)
                < ledger.header.status.customs.get()
        }
    };
    is_enabled.then(|| (resource, ledger.shape(resource)))
}

fn function(number: c_int) -> Function {
    number.try_into().map_or(Function::UNKNOWN, Function)
}

/// Gives `emit` the arguments in the agent's own form.
///
/// # Safety
/// `raw` must be null or point to `count` arguments whose strings are null or valid.
#[inline(never)]
unsafe fn with_args(raw: *const RawArg, count: usize, emit: &dyn Fn(&[Arg<'_>])) {
    let count = if raw.is_null() || !report::wants_arguments() { 0 } else { count.min(MAX_ARGS) };
    let mut args = [Arg::int("", 0); MAX_ARGS];
    for (index, arg) in args.iter_mut().enumerate().take(count) {
        // SAFETY: `index` is below `count`, and each string is null or valid.
        *arg = unsafe {
            let RawArg { name, kind, value } = *raw.add(index);
            let value = match kind {
                0 => Value::Int(value.cast_signed()),
                2 => Value::Text(strings::bytes(value as *const c_char)),
                _ => Value::Hex(value),
            };
            Arg { name: strings::bytes(name), value }
        };
    }
    emit(args.get(..count).unwrap_or_default());
}

/// Adds to the further references of a live object, if that leaves none negative.
fn change_references(resource: Resource, function: Function, id: u64, change: i32) -> bool {
    let before =
        LIVE.update(resource, id, |info| info.note = info.note.saturating_add_signed(change));
    let info = or_miss(before).flatten().filter(|info| change > 0 || info.note > 0);
    info.map(|info| report::refer(Event { resource, function, id, size: info.size }, change > 0))
        .is_some()
}

fn refer(resource: c_int, number: c_int, id: u64, taken: bool) {
    if let Some((resource, Shape { rule: Rule::Counted, .. })) = declared(resource)
        && let Some(info) = by_id::find(resource, id)
    {
        report::refer(Event { resource, function: function(number), id, size: info.size }, taken);
    }
}

/// # Safety
/// `raw` must be null, or point to `count` arguments whose strings are null or valid.
#[inline(never)]
unsafe extern "C" fn acquire_declared(
    resource: c_int,
    number: c_int,
    id: u64,
    size: u64,
    raw: *const RawArg,
    count: usize,
) {
    let Some((resource, shape)) = declared(resource) else { return };
    let event = Event {
        resource,
        function: function(number),
        id,
        size: if shape.sized { size } else { 0 },
    };
    let emit = |args: &[Arg<'_>]| match shape.rule {
        Rule::Flow => _ = report::acquire(event, event.size, args),
        Rule::Counted if change_references(resource, event.function, id, 1) => {}
        _ => by_id::acquire(event, 0, args),
    };
    // SAFETY: `rtrace.h` requires `raw` to be null or to point to `count` valid arguments.
    unsafe { with_args(raw, count, &emit) };
}

/// The value after `or` is the answer to a foreign thread.
macro_rules! export {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty, or $refusal:literal)? $body:block)*) => {$(
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? {
            if preload::thread::is_foreign() {
                return $($refusal)?;
            }
            // SAFETY: `rtrace.h` requires that each pointer be null or valid.
            unsafe { $body }
        }
    )*};
}

fn declare_resource(name: &[u8], description: &[u8], flags: c_uint) -> Option<usize> {
    let ledger = lifecycle::ledger()?;
    let mut separate = Resource::built_in().filter(|(_, info)| info.module.is_separate());
    if let Some((resource, info)) = separate.find(|(_, info)| info.name.as_bytes() == name) {
        ledger.header.control.modules.0.fetch_or(Modules(0).with(info.module).0, Relaxed);
        return Some(resource.number().into());
    }
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    if !(1..=MAX_NAME).contains(&name.len()) || !name.iter().all(is_word) {
        return None;
    }
    let rule = match flags & !SIZED {
        0 => Rule::Plain,
        COUNTED => Rule::Counted,
        FLOW => Rule::Flow,
        _ => return None,
    };
    let fill = |custom: &Custom| {
        custom.shape.set(layout::encode_shape(Shape { rule, sized: flags & SIZED != 0 }));
        custom.name.set(name);
        custom.description.set(description);
    };
    let index =
        declare(&ledger.customs, &ledger.header.status.customs, |known| known.name.is(name), fill)?;
    Some(usize::from(Resource::FIRST_CUSTOM) + index)
}

fn declare_function(name: &[u8]) -> Option<Function> {
    Function::find(name).or_else(|| {
        let ledger = lifecycle::ledger()?;
        let index = declare_name(&ledger.functions, &ledger.header.status.functions, name)?;
        Some(Function(Function::FIRST_CUSTOM + index as u16))
    })
}

export! {
    fn rtrace_agent_resource(name: *const c_char, description: *const c_char, flags: c_uint) -> c_int, or -1 {
        declare_resource(strings::bytes(name), strings::bytes(description), flags).map_or(-1, |number| number as c_int)
    }

    fn rtrace_agent_function(name: *const c_char) -> c_int, or 0 {
        declare_function(strings::bytes(name)).unwrap_or(Function::UNKNOWN).0.into()
    }

    fn rtrace_agent_acquire(resource: c_int, number: c_int, id: u64, size: u64, raw: *const RawArg, count: usize) {
        if resource == Resource::TRANSFER.number().into() {
            report::acquire_per_thread(Event { resource: Resource::TRANSFER, function: Function(number as u16), id, size }, size);
        } else {
            acquire_declared(resource, number, id, size, raw, count);
        }
    }

    fn rtrace_agent_release(resource: c_int, number: c_int, id: u64, raw: *const RawArg, count: usize) {
        match declared(resource) {
            Some((resource, Shape { rule: Rule::Counted, .. })) if change_references(resource, function(number), id, -1) => {}
            Some((resource, _)) => with_args(raw, count, &|args| _ = by_id::release(resource, function(number), id, args)),
            None => {}
        }
    }

    fn rtrace_agent_ref(resource: c_int, number: c_int, id: u64) {
        refer(resource, number, id, true);
    }

    fn rtrace_agent_unref(resource: c_int, number: c_int, id: u64) {
        refer(resource, number, id, false);
    }

    fn rtrace_agent_fail(resource: c_int, number: c_int, size: u64, errno: c_int) {
        if let Some((resource, _)) = declared(resource) {
            report::fail(resource, function(number), size, errno);
        }
    }

    fn rtrace_agent_context_create(name: *const c_char) -> u32, or 0 {
        let create = |ledger: &LedgerMemory| declare_name(&ledger.contexts, &ledger.header.status.contexts, strings::bytes(name));
        lifecycle::ledger().and_then(create).map_or(0, |index| 1 << (index % 32))
    }

    fn rtrace_agent_context_enter(mask: u32) {
        local().context.update(|current| current | mask);
    }

    fn rtrace_agent_context_leave(mask: u32) {
        local().context.update(|current| current & !mask);
    }

    fn rtrace_agent_context_mask() -> u32, or 0 {
        local().context.get()
    }
}
