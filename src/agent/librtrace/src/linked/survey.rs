//! Finding every entry point of an allocator among the symbols of its object.

use core::ops::Range;

use allocators::entry_points::{EntryPoint, Shape};
use allocators::symbols::{JEMALLOC_MARKERS, Names, Part, is_programs_source};
use ledger::private::Allocator;
use preload::object::Object;
use preload::wrapper::Wrapper;
use resource::Gap;

use super::elf::{Symbol, Symbols};
use crate::arch;
use crate::store::entries::{MAX_ENTRIES, NO_POINT};
use crate::store::live::linked_heap::Description;

const MAX_SLOW_PATHS: usize = 64;
/// A variable that is smaller lists no blocks.
const MIN_LIST_BYTES: usize = 1024;
/// The functions that tcmalloc may define for the whole process.
const SYSTEM_FUNCTIONS: [&[u8]; 5] = [b"mmap", b"mmap64", b"munmap", b"mremap", b"sbrk"];

/// A function to be diverted.
#[derive(Clone, Copy)]
pub struct Target {
    pub code: &'static [u8],
    pub point: EntryPoint,
    /// For a function that is not the heap's, the agent's own of that name.
    pub wrapper: Option<&'static Wrapper>,
}

impl Target {
    pub fn address(&self) -> usize {
        self.code.as_ptr().addr()
    }
}

pub struct Survey {
    pub allocator: Allocator,
    pub description: Description,
    /// The address of mimalloc's test of a pointer, or 0.
    pub owns: usize,
    targets: [Option<Target>; MAX_ENTRIES],
    slow_paths: [usize; MAX_SLOW_PATHS],
}

/// The code of a function, unless its symbol is wrong.
fn code_of(object: Object<'static>, span: Range<usize>) -> Option<&'static [u8]> {
    object
        .code()
        .find(|code| code.start <= span.start && span.start <= span.end && span.end <= code.end)?;
    // SAFETY: the bytes lie in a segment of an object that stays loaded.
    Some(unsafe { core::slice::from_raw_parts(span.start as *const u8, span.len()) })
}

fn jemalloc_prefix(symbols: Symbols<'_>) -> Option<&[u8]> {
    JEMALLOC_MARKERS.into_iter().find_map(|marker| {
        // Rust's own names can end so too.
        symbols.iter().find_map(|it| {
            it.name()
                .strip_suffix(marker)
                .filter(|it| !it.starts_with(b"_R") && !it.starts_with(b"_Z"))
        })
    })
}

impl Survey {
    pub fn of(
        object: Object<'static>,
        allocator: Allocator,
        symbols: Symbols<'_>,
    ) -> Result<Self, Gap> {
        let prefix = match allocator {
            Allocator::Jemalloc => jemalloc_prefix(symbols).ok_or(Gap::AllocatorInlined)?,
            _ => b"",
        };
        let (targets, slow_paths) = ([None; MAX_ENTRIES], [0; MAX_SLOW_PATHS]);
        let mut survey =
            Self { allocator, description: Description::NONE, owns: 0, targets, slow_paths };
        let names = Names { allocator, prefix };
        survey.take_own(object, names, symbols)?;
        survey.take_callers(object, names, symbols)?;
        if symbols.iter().any(|it| names.replaces_mmap(it.name())) {
            survey.take_system_functions(object, symbols)?;
        }
        survey.check(object, symbols).map(|()| survey)
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.targets.iter().map_while(|it| *it)
    }

    fn is_target(&self, address: usize) -> bool {
        self.targets().any(|it| it.address() == address)
    }

    /// A function with several names is taken once, by the plainest.
    fn add(
        &mut self,
        object: Object<'static>,
        symbol: Symbol<'_>,
        point: EntryPoint,
        wrapper: Option<&'static Wrapper>,
    ) -> Result<(), Gap> {
        let code = code_of(object, symbol.span(object.bias())).ok_or(Gap::AllocatorUnpatchable)?;
        let is_place =
            |it: &&mut Option<Target>| it.is_none_or(|it| it.code.as_ptr() == code.as_ptr());
        let place = self.targets.iter_mut().find(is_place).ok_or(Gap::AllocatorUnsupported)?;
        if place.is_none_or(|it| point.function.0 < it.point.function.0) {
            *place = Some(Target { code, point, wrapper });
        }
        Ok(())
    }

    /// Takes in all that is the allocator's by its name.
    fn take_own(
        &mut self,
        object: Object<'static>,
        names: Names<'_>,
        symbols: Symbols<'_>,
    ) -> Result<(), Gap> {
        let put = |list: &mut [[usize; 2]], span: Range<usize>| {
            list.iter_mut().find(|it| it[1] == 0).map(|it| *it = [span.start, span.end])
        };
        let (mut is_merged, mut is_programs, mut hides_size) = (false, false, false);
        for symbol in symbols.iter() {
            let span = symbol.span(object.bias());
            if symbol.is_file() {
                is_merged = symbol.is_named(b"ld-temp.o");
                is_programs = is_programs_source(symbol.name());
            } else if symbol.is_function() || symbol.is_indirect() {
                match names.part(symbol.name()) {
                    Part::Entry(_) | Part::UsableSize | Part::Owns
                        if is_programs && symbol.is_static() => {}
                    Part::Entry(_) if symbol.is_indirect() => {
                        return Err(Gap::AllocatorUnsupported);
                    }
                    // LLVM may change the parameters of such a function, and keep its name.
                    Part::Entry(_) | Part::UsableSize if is_merged && symbol.is_static() => {
                        return Err(Gap::AllocatorInlined);
                    }
                    Part::Entry(point) => {
                        self.add(object, symbol, point, None)?;
                        if names.is_plain_free(symbol.name()) {
                            self.description.free = span.start;
                        } else if point.shape == Shape::ReleaseWithFlags(2) {
                            self.description.sized_free = span.start;
                        }
                    }
                    Part::SlowPath => {
                        *self
                            .slow_paths
                            .iter_mut()
                            .find(|it| **it == 0)
                            .ok_or(Gap::AllocatorInlined)? = span.start;
                    }
                    Part::UsableSize => self.description.usable_size = span.start,
                    Part::HidesSize => hides_size = true,
                    Part::Owns => self.owns = span.start,
                    // A function that ends with its call has the return address after its end.
                    Part::Mapper => {
                        _ = put(&mut self.description.mappers, span.start..span.end.wrapping_add(1))
                    }
                    Part::Inner | Part::Standard(_) | Part::Foreign => {}
                }
            } else if span.len() >= MIN_LIST_BYTES && names.is_free_list(symbol.name()) {
                if symbol.is_thread_local() {
                    self.description.thread_variable = (object.bias(), symbol.span(0));
                } else if symbol.is_variable() {
                    put(&mut self.description.variables, span);
                }
            }
        }
        if hides_size {
            self.description.usable_size = 0;
        }
        Ok(())
    }

    /// Takes in the other functions that have a copy of an entry point's code. One with a standard
    /// name is an entry point itself. Any other is the program's, and would get blocks unseen.
    fn take_callers(
        &mut self,
        object: Object<'static>,
        names: Names<'_>,
        symbols: Symbols<'_>,
    ) -> Result<(), Gap> {
        let slow_paths = self.slow_paths;
        let known = || slow_paths.iter().copied().take_while(|&it| it != 0);
        let reach = known().min().unwrap_or(1)..=known().max().unwrap_or(0);
        let is_slow_path = |address| reach.contains(&address) && known().any(|it| it == address);
        for symbol in symbols.iter().filter(|it| it.is_function()) {
            let span = symbol.span(object.bias());
            let code = code_of(object, span.clone()).unwrap_or_default();
            if arch::entry::branches_to(code, is_slow_path)
                && !self.is_target(span.start)
                && !is_slow_path(span.start)
            {
                match names.part(symbol.name()) {
                    Part::Standard(point) => self.add(object, symbol, point, None)?,
                    Part::Foreign => return Err(Gap::AllocatorInlined),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// These hide the agent's wrappers, without which a scan would lack the program's mappings.
    fn take_system_functions(
        &mut self,
        object: Object<'static>,
        symbols: Symbols<'_>,
    ) -> Result<(), Gap> {
        for symbol in symbols.iter().filter(|it| it.is_function()) {
            if let Some(name) = SYSTEM_FUNCTIONS.into_iter().find(|name| symbol.is_named(name)) {
                self.add(
                    object,
                    symbol,
                    NO_POINT,
                    Wrapper::all().iter().find(|it| it.name() == name),
                )?;
            }
        }
        Ok(())
    }

    fn check(&mut self, object: Object<'static>, symbols: Symbols<'_>) -> Result<(), Gap> {
        if !self.targets().any(|it| it.point.shape.allocates()) {
            // Google's tcmalloc has the texts of gperftools, and other names.
            return Err(if self.allocator == Allocator::Tcmalloc {
                Gap::AllocatorUnsupported
            } else {
                Gap::AllocatorInlined
            });
        }
        // The agent cannot tell whose a block is before it asks for its size.
        if self.owns == 0 && self.targets().any(|it| it.point.shape == Shape::ReleaseIfOwn) {
            self.description.usable_size = 0;
        }
        // A `malloc` for the whole process must be this allocator's, or call it.
        let exported = object.define(b"malloc").map(|it| it.address());
        let own = symbols.iter().filter(|it| it.is_function()).map(|it| it.span(object.bias()));
        let mut own =
            own.filter(|span| Some(span.start) == exported && !self.is_target(span.start));
        let is_other = |span| {
            !arch::entry::branches_to(code_of(object, span).unwrap_or_default(), |it| {
                self.is_target(it)
            })
        };
        if own.any(is_other) { Err(Gap::AllocatorUnsupported) } else { Ok(()) }
    }
}
