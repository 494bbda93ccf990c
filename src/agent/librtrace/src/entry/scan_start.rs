//! The start of a program that will be scanned.

use ledger::layout::LedgerMemory;
use ledger::private::Allocator;
use preload::c_library;
use preload::object::Object;
use resource::{Gap, Gaps};

use super::{annotations, exit_pause, landmarks, program_break};
use crate::arch;
use crate::event::scan;
use crate::image::scan_mode;
use crate::store::live::{heap_sizes, linked_heap};
use crate::store::quarantine;

/// A larger program is not searched for a system call that ends it.
const MAX_SEARCHED_CODE_BYTES: usize = 16 << 20;
/// What every Go program that loads libraries exports.
const GO_MARKER: &[u8] = b"_cgo_topofstack";
const SANITIZER_MARKER: &[u8] = b"__sanitizer_set_report_path";

/// # Safety
/// No other thread may be running, and the program must not have begun.
pub unsafe fn prepare(ledger: &LedgerMemory) {
    landmarks::note();
    if !heap_sizes::are_known() && linked_heap::allocator().is_none() {
        return;
    }
    // SAFETY: the objects that have been loaded so far all stay, as the agent does.
    unsafe {
        if scan_mode::scrubs() {
            program_break::raise_if_low();
        }
        annotations::find_hooks();
        // The wrappers that close a quarantine must be in place.
        let is_bound = !Gaps(ledger.header.status.gaps.get()).contains(Gap::AllocatorEntries);
        let heaps = [
            (heap_sizes::kind(), &quarantine::SHARED),
            (linked_heap::allocator(), &quarantine::LINKED),
        ];
        for (allocator, quarantine) in heaps {
            allocator.into_iter().for_each(scan::expect_allocator);
            if scan_mode::scrubs() && is_bound && allocator.is_some_and(|it| it != Allocator::Other)
            {
                quarantine.open();
            }
        }
        if Object::all().next().is_some_and(may_exit_by_itself) {
            c_library::on_fork_in_child(exit_pause::ask_to_be_watched);
            exit_pause::ask_to_be_watched();
        }
    }
}

fn may_exit_by_itself(program: Object<'_>) -> bool {
    let is_readable =
        |it: &libc::Elf64_Phdr| it.p_type != libc::PT_LOAD || it.p_flags & libc::PF_R != 0;
    let has_call = |code: core::ops::Range<usize>| {
        let length = code.end.wrapping_sub(code.start);
        // SAFETY: the loader has mapped the segment, and it may be read.
        let bytes = || unsafe { core::slice::from_raw_parts(code.start as *const u8, length) };
        length <= MAX_SEARCHED_CODE_BYTES
            && arch::has_system_call(bytes(), libc::SYS_exit_group, 24)
    };
    // A sanitizer's runtime exits so only after a report, and a traced program cannot trace its child.
    program.define(GO_MARKER).is_some()
        || program.define(SANITIZER_MARKER).is_none()
            && program.program_headers().unwrap_or_default().iter().all(is_readable)
            && program.code().any(has_call)
            && !program.refers_to(b"ptrace")
}
