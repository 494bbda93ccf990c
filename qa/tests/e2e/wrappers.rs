//! The agent's table of wrappers, and the wrappers that only patching makes reachable.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use object::{Object, ObjectSection, ObjectSymbol};
use qa::Scratch;

/// A row of the section `rtrace_wrappers`.
struct Row {
    name: String,
    wrapper: u64,
    next: u64,
}

fn rows(library: &object::File<'_>) -> Vec<Row> {
    let table = library.section_by_name("rtrace_wrappers").unwrap();
    let names = library.section_by_name(".rodata").unwrap();
    let (words, _) = table.data().unwrap().as_chunks::<4>();
    // Each field is an offset from itself.
    let target = |index: usize| {
        let field = table.address() + 4 * index as u64;
        field.wrapping_add_signed(i32::from_ne_bytes(words[index]).into())
    };
    let row = |first: usize| {
        let name = &names.data().unwrap()[(target(first) - names.address()) as usize..];
        Row {
            name: CStr::from_bytes_until_nul(name).unwrap().to_str().unwrap().into(),
            wrapper: target(first + 1),
            next: target(first + 2),
        }
    };
    (0..words.len()).step_by(3).map(row).collect()
}

#[test]
fn the_table_lists_every_exported_wrapper_at_its_address() {
    let bytes = std::fs::read(Scratch::new().agent()).unwrap();
    let library = object::File::parse(&*bytes).unwrap();
    let wraps_nothing = |name: &str| name.starts_with("rtrace_agent_");
    let exports: BTreeMap<_, _> = (library.dynamic_symbols())
        .filter(|symbol| !symbol.is_undefined())
        .map(|symbol| (symbol.name().unwrap(), symbol.address()))
        .filter(|(name, _)| !wraps_nothing(name))
        .collect();

    let rows = rows(&library);
    let listed: BTreeMap<_, _> = rows.iter().map(|row| (&*row.name, row.wrapper)).collect();
    assert_eq!(listed, exports);

    let data = library.section_by_name(".data").unwrap();
    let in_data = |next: &u64| (data.address()..data.address() + data.size()).contains(next);
    let nexts: BTreeSet<_> = rows.iter().map(|row| row.next).filter(in_data).collect();
    assert_eq!(nexts.len(), rows.len(), "each wrapper has a next definition of its own");
}

#[test]
fn an_allocators_own_sized_free_counts() {
    let scratch = Scratch::new();
    let allocator = scratch.compile("sized_free.c", "libsized.so", &["-DALLOCATOR"]);
    let program =
        scratch.program("sized_free.c", &["-Wl,--no-as-needed", allocator.to_str().unwrap()]);
    let stat = scratch.stat(&program);
    assert_eq!(stat.output.stdout, "present\n");
    let counts = [("alloc.count", 3), ("free.count", 2), ("live.count", 1), ("live.bytes", 64)];
    stat.complete().only().has("memory", &counts);
}

#[test]
fn a_weak_reference_to_sized_free_is_what_it_is_untraced() {
    let scratch = Scratch::new();
    assert!(scratch.same_when_traced(&scratch.program("sized_free.c", &[])).status.success());
}
