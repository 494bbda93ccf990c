//! The functions that allocators export beside the standard ones.

use qa::Scratch;
use qa::allocators::{JEMALLOC, TCMALLOC, mimalloc};

use crate::allocators::Allocator;

/// Parts of the names of functions that neither give a block nor take one back.
const EXCUSED: [(&str, &str); 5] = [
    (
        "tell of sizes or owners",
        "size sallocx nallocx contains owned is_in_ is_redirected heap_of under_utilized visit",
    ),
    (
        "report or tune",
        "stats info ctl opt version new_mode debug_ print register_ sample_rate numa Extension_ Hook_ RunningOnValgrind GetenvSafe",
    ),
    ("deal in arenas, not blocks", "arena_ reserve_ manage_ collect"),
    (
        "choose a heap, or move its blocks to another",
        "_default _backing heap_main heap_theap subproc_ heap_reload heap_unload",
    ),
    ("start and end", "_init _fini _done threadpool"),
];

#[test]
#[ignore = "needs other allocators"]
fn every_export_is_wrapped_or_excused() {
    let scratch = Scratch::new();
    let program = scratch.program("wrapped.c", &[]);
    for library in [JEMALLOC, TCMALLOC, mimalloc()] {
        let path = format!("/usr/lib/x86_64-linux-gnu/{library}");
        let listing = scratch
            .command("nm")
            .args(["-DP", "--defined-only", "--without-symbol-versions", &path])
            .succeed()
            .stdout;
        let functions = listing
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|it| it.1.starts_with(['T', 'W', 'i']));
        // Of C++, only `new` and `delete` are meant for programs that want blocks.
        let names: Vec<_> = functions
            .map(|it| it.0)
            .filter(|it| !it.starts_with("_Z") || it.starts_with("_Zn") || it.starts_with("_Zd"))
            .collect();
        assert!(names.contains(&"malloc") && names.contains(&"_Znwm"), "{listing}");
        let unwrapped = scratch
            .traced(&program.clone().args(names).env("LD_PRELOAD", library))
            .succeed()
            .stdout;
        // `free_sized` is not about sizes.
        let is_excused = |name: &str| {
            !name.contains("free_")
                && !name.contains("delete_")
                && !name.contains("array_")
                && EXCUSED.iter().flat_map(|it| it.1.split(' ')).any(|part| name.contains(part))
        };
        assert_eq!(
            Vec::from_iter(unwrapped.lines().filter(|name| !is_excused(name))),
            [""; 0],
            "in {library}"
        );
    }
}

#[test]
#[ignore = "needs other allocators"]
fn each_call_counts_once() {
    for library in [TCMALLOC, mimalloc()] {
        assert!(Allocator::Linked(library).check("own_entries.c", &[]).len() > 5);
    }
}

#[test]
#[ignore = "needs other allocators"]
fn mimallocs_wide_string_has_its_own_size() {
    let scratch = Scratch::new();
    scratch
        .recorded(&[], &scratch.program("wide_copies.c", &[&format!("-l:{}", mimalloc())]))
        .succeed();
    let report = scratch.report(&["report", "t", "--size", "8"], None);
    report.only().has("memory", &[("live.count", 100)]);
}
