//! Finding the roots: the memory that a program can reach without a pointer into the heap.

use std::ops::Range;

use ledger::layout::is_own_library;
use ledger::rings::ALLOCATOR_VARIABLES;
use ledgers::Landmarks;
use rangemap::RangeSet;

use crate::arch::{self, Thread};
use crate::frames::Unwinder;
use crate::glibc;
use crate::mark::Roots;
use crate::memory::Memory;
use crate::objects::{self, Object};
use crate::role::Role;
use crate::stacks::{self, Parts};

const MAIN_STACK: &[u8] = b"[stack]";

/// What is known of a process that stands still.
pub struct Process {
    pub landmarks: Landmarks,
    pub threads: Vec<Thread>,
    /// Whether the thread whose id is the process's has ended.
    pub has_lost_leader: bool,
    /// What the program has mapped, inherited or taken with `sbrk`.
    pub mappings: Vec<Range<u64>>,
    /// What it has declared to be roots, and the results of threads that can be joined.
    pub regions: Vec<Range<u64>>,
}

pub fn find(memory: &Memory, objects: &[Object], process: &Process) -> Roots {
    let mut finder = Finder {
        memory,
        roots: Roots::default(),
        data: RangeSet::new(),
        tls_bytes: glibc::SURPLUS_TLS_BYTES,
    };
    process.mappings.iter().for_each(|mapping| finder.add_mapping(mapping));
    objects.iter().for_each(|object| finder.add_object(object));
    finder.add_threads(&Unwinder::new(memory, objects), process);
    let variables = process.landmarks.allocator_variables;
    let length = if variables == 0 { 0 } else { 16 * ALLOCATOR_VARIABLES as u64 };
    for &[start, end] in
        memory.read_words(variables..variables.saturating_add(length)).as_chunks().0
    {
        finder.set(start..end, false);
        finder.roots.allocator.push(start..end);
    }
    process.regions.iter().for_each(|region| finder.add_mapping(region));
    let Finder { mut roots, data, .. } = finder;
    roots.ranges.extend(data);
    roots
}

struct Finder<'a> {
    memory: &'a Memory<'a>,
    roots: Roots,
    /// Variables, mappings and stacks. A copy of code and the dead parts of a stack are taken out.
    data: RangeSet<u64>,
    /// An upper bound on each thread's static TLS, for an agent that does not tell.
    tls_bytes: u64,
}

impl Finder<'_> {
    /// `RangeSet` panics on an empty range.
    fn set(&mut self, range: Range<u64>, is_root: bool) {
        match is_root {
            _ if range.is_empty() => {}
            true => self.data.insert(range),
            false => self.data.remove(range),
        }
    }

    /// Adds the writable segments of a program or a library.
    fn add_object(&mut self, object: &Object) {
        // The system's libraries write nothing here after they have been relocated.
        let is_system = object.role.is_runtime() || object.role == Role::Loader;
        let relocated =
            object.segments.iter().find(|it| is_system && it.kind == libc::PT_GNU_RELRO);
        let constants = relocated.map_or(0..0, |it| object.span(it));
        for segment in &object.segments {
            let span = object.span(segment);
            let span = if constants.contains(&span.start) { constants.end..span.end } else { span };
            match (segment.kind, object.role) {
                (libc::PT_TLS, _) => {
                    let bytes = segment.memory_size.saturating_add(segment.alignment);
                    self.tls_bytes = self.tls_bytes.saturating_add(bytes);
                }
                (libc::PT_LOAD, _) if !objects::is_data(segment) => self.set(span, false),
                _ if !objects::is_data(segment) || is_own_library(&object.name) => {}
                (_, Role::Allocator) => self.roots.allocator.push(span),
                (_, Role::Loader) => self.roots.loader.push(span),
                (_, Role::Libc) => {
                    let arena = glibc::main_arena(self.memory, &span).unwrap_or(span.end..span.end);
                    self.roots.libc.extend([span.start..arena.start, arena.end..span.end]);
                }
                _ => self.set(span, true),
            }
        }
    }

    fn add_threads(&mut self, unwinder: &Unwinder, process: &Process) {
        let known = &process.landmarks;
        let (memory, main_stack) = (self.memory, self.main_stack(known.first_stack_pointer));
        let (mut parts, mut has_main_thread) = (Parts::default(), false);
        for thread in &process.threads {
            let (tls, stack_pointer) = (thread.thread_pointer, thread.registers.stack_pointer);
            let is_first = tls == known.first_thread_pointer && tls != 0;
            let own = glibc::stack_block(memory, tls).filter(|_| !is_first).unwrap_or_else(|| {
                parts.live.extend(self.storage(tls, known));
                if is_first || main_stack.contains(&stack_pointer) {
                    has_main_thread = true;
                    return main_stack.clone();
                }
                memory.mapping_at(stack_pointer).map_or(0..0, |it| stack_pointer..it.span.end)
            });
            stacks::add_roots(memory, unwinder, thread, own, &mut self.roots, &mut parts);
        }
        if !has_main_thread {
            // Its stack still has the environment. After a fork by another thread its frames are
            // there too, and that thread may use their variables.
            let start = if process.has_lost_leader { known.first_stack_pointer } else { 0 };
            parts.live.push(start.max(main_stack.start)..main_stack.end);
            parts.live.extend(self.storage(known.first_thread_pointer, known));
        }
        for (ranges, is_root) in [(parts.unused, false), (parts.live, true), (parts.gaps, false)] {
            ranges.into_iter().for_each(|range| self.set(range, is_root));
        }
        let thread_pointers =
            process.threads.iter().map(|it| it.thread_pointer).chain([known.first_thread_pointer]);
        for start in thread_pointers
            .filter(|&it| it != 0)
            .map(|it| it.wrapping_add(known.allocator_tls_offset))
        {
            let allocators = start..start.saturating_add(known.allocator_tls_bytes);
            self.set(allocators.clone(), false);
            self.roots.allocator.push(allocators);
        }
    }

    /// The stack that the process began on. Guards and locks split it into several mappings.
    fn main_stack(&self, first_stack_pointer: u64) -> Range<u64> {
        let maps = &self.memory.maps;
        let is_it = |it: &processes::Mapping| match first_stack_pointer {
            0 => it.name == MAIN_STACK,
            address => it.span.contains(&address),
        };
        let is_stack = |it: &processes::Mapping| it.name.is_empty() || it.name == MAIN_STACK;
        let mut runs = maps
            .chunk_by(|it, next| it.span.end == next.span.start && is_stack(it) && is_stack(next));
        runs.find(|run| run.iter().any(is_it))
            .map_or(0..0, |run| run[0].span.start..run[run.len() - 1].span.end)
    }

    /// The TLS of a thread that has it apart from its stack.
    fn storage(&self, thread_pointer: u64, known: &Landmarks) -> Option<Range<u64>> {
        let storage = match known.control_block_bytes {
            0 => {
                arch::thread_storage(thread_pointer, self.tls_bytes, glibc::MAX_CONTROL_BLOCK_BYTES)
            }
            bytes => arch::thread_storage(thread_pointer, known.tls_bytes, bytes),
        };
        let span = &self.memory.mapping_at(thread_pointer)?.span;
        Some(span.start.max(storage.start)..span.end.min(storage.end))
    }

    fn add_mapping(&mut self, range: &Range<u64>) {
        let maps = self.memory.maps_from(range.start).iter();
        for mapping in maps.take_while(|mapping| mapping.span.start < range.end) {
            // Reading a device's memory can have side effects.
            let is_device = mapping
                .name
                .strip_prefix(b"/dev/")
                .is_some_and(|name| !name.starts_with(b"zero") && !name.starts_with(b"shm/"));
            let may_have_been_written = mapping.inode == 0 && mapping.is_readable();
            if !is_device && (mapping.is_writable() || may_have_been_written) {
                let span = &mapping.span;
                self.set(range.start.max(span.start)..range.end.min(span.end), true);
            }
        }
    }
}
