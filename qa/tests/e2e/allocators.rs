//! Known answers for every entry point, on each allocator and however it is loaded.

use qa::allocators::Archive;
pub use qa::allocators::{JEMALLOC, TCMALLOC, mimalloc};
use qa::{Cmd, Scratch, follow};

/// Which allocator serves a program, and how it gets there.
#[derive(Clone, Copy)]
pub enum Allocator {
    Glibc,
    Linked(&'static str),
    Preloaded(&'static str),
    BuiltIn(Archive),
}

use Allocator::{BuiltIn, Glibc, Linked, Preloaded};

impl Allocator {
    /// `source`, built and set up to run on this allocator.
    pub fn program(self, scratch: &Scratch, source: &str, flags: &[&str]) -> Cmd {
        match self {
            Glibc => scratch.program(source, flags),
            Linked(library) => {
                let link = ["-Wl,--no-as-needed", &format!("-l:{library}")];
                scratch.program(source, &[flags, &link].concat())
            }
            Preloaded(library) => {
                // The loader goes on without a preload that it cannot find.
                let listing = scratch.command("true").env("LD_TRACE_LOADED_OBJECTS", "1");
                let listing = listing.env("LD_PRELOAD", library).succeed();
                assert!(listing.stdout.contains(library), "{listing}");
                scratch.program(source, flags).env("LD_PRELOAD", library)
            }
            BuiltIn(archive) => {
                let flags = [flags, &archive.flags(scratch)].concat();
                scratch.program(source, &flags).env("RTRACE_LINKED_ALLOCATOR", "patch")
            }
        }
    }

    /// Checks the steps of a traced program, and that this allocator is in it.
    #[track_caller]
    pub fn follow(self, scratch: &Scratch, traced: &Cmd) -> Vec<String> {
        follow(scratch, traced, &["memory"], |_, process| {
            if let Linked(library) | Preloaded(library) = self {
                let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.pid()));
                assert!(maps.unwrap().contains(library), "{library} is not loaded");
            }
        })
    }

    /// Checks the steps of `source`, and that its blocks have the sizes that they have untraced.
    #[track_caller]
    pub fn check(self, source: &str, flags: &[&str]) -> Vec<String> {
        let scratch = Scratch::new();
        let program = self.program(&scratch, source, flags);
        scratch.same_when_traced(&program);
        self.follow(&scratch, &scratch.traced(&program))
    }
}

macro_rules! on_each {
    ($($(#[$tier:meta])? $name:ident: $allocator:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            $(#[$tier])?
            fn c_entry_points() {
                let steps = $allocator.check("entries.c", &[]);
                let extended = matches!($allocator, Linked(JEMALLOC) | Preloaded(JEMALLOC) | BuiltIn(Archive::Jemalloc));
                assert_eq!(steps.contains(&"xallocx".into()), extended);
            }

            #[test]
            $(#[$tier])?
            fn cxx_operators() {
                $allocator.check("operators.cpp", &[]);
            }

            #[test]
            $(#[$tier])?
            fn cxx_operators_in_a_library_loaded_later() {
                let scratch = Scratch::new();
                let plugin = scratch.compile("operators.cpp", "operators.so", &[]);
                let host = $allocator.program(&scratch, "host.c", &[]).arg(plugin);
                $allocator.follow(&scratch, &scratch.traced(&host));
            }

            #[test]
            $(#[$tier])?
            fn pages_that_pass_from_size_to_size() {
                let scratch = Scratch::new();
                let program = $allocator.program(&scratch, "reused_pages.cpp", &[]);
                assert_eq!($allocator.follow(&scratch, &scratch.traced(&program)).len(), 24);
            }

            #[test]
            $(#[$tier])?
            fn blocks_of_every_size_that_grow_and_shrink() {
                let scratch = Scratch::new();
                let program = $allocator.program(&scratch, "resize_walk.c", &[]);
                assert_eq!($allocator.follow(&scratch, &scratch.traced(&program)).len(), 8);
            }

            #[test]
            $(#[$tier])?
            fn many_threads() {
                let scratch = Scratch::new();
                let program = $allocator.program(&scratch, "threads.c", &[]);
                $allocator.follow(&scratch, &scratch.traced(&program));
            }

            #[test]
            $(#[$tier])?
            fn fork_and_exec() {
                let scratch = Scratch::new();
                let stat = scratch.stat(&$allocator.program(&scratch, "family.c", &[]));
                let [parent, child, image] = stat.complete().processes()[..] else {
                    panic!("{stat}")
                };
                // What the allocator's own libraries take at start-up is the same in each image.
                let start_up = image.metric("memory.live.count") - 7;
                parent.has("memory", &[("live.count", start_up + 10)]);
                child.has("memory", &[("inherited.count", start_up + 9)]);
                child.has("memory", &[("alloc.count", 5), ("free.count", 3)]);
            }
        }
    )*};
}

on_each! {
    glibc: Glibc,
    #[ignore = "needs jemalloc"]
    jemalloc_linked: Linked(JEMALLOC),
    #[ignore = "needs jemalloc"]
    jemalloc_preloaded: Preloaded(JEMALLOC),
    #[ignore = "needs tcmalloc"]
    tcmalloc_linked: Linked(TCMALLOC),
    #[ignore = "needs tcmalloc"]
    tcmalloc_preloaded: Preloaded(TCMALLOC),
    #[ignore = "needs mimalloc"]
    mimalloc_linked: Linked(mimalloc()),
    #[ignore = "needs mimalloc"]
    mimalloc_preloaded: Preloaded(mimalloc()),
    #[ignore = "needs jemalloc"]
    jemalloc_built_in: BuiltIn(Archive::Jemalloc),
    #[ignore = "needs tcmalloc"]
    tcmalloc_built_in: BuiltIn(Archive::Tcmalloc),
    #[ignore = "needs mimalloc"]
    mimalloc_built_in: BuiltIn(Archive::Mimalloc),
}

#[test]
fn a_block_that_a_later_library_gets_from_malloc_counts_once() {
    let scratch = Scratch::new();
    let shim = scratch.compile("calloc_shim.c", "shim.so", &["-DSHIM"]);
    let stat = scratch.stat(&scratch.program("calloc_shim.c", &[]).env("LD_PRELOAD", shim));
    stat.complete().only().has("memory", &[("alloc.count", 100)]);
}

/// Unlike the last, this library leaves the fast path open.
#[test]
fn the_calls_within_a_later_librarys_aligned_alloc_do_not_count() {
    let scratch = Scratch::new();
    let shim = scratch.compile("aligned_shim.c", "shim.so", &["-DSHIM"]);
    let stat = scratch.stat(&scratch.program("aligned_shim.c", &[]).env("LD_PRELOAD", shim));
    stat.complete().only().has("memory", &[("alloc.count", 100), ("free.count", 0)]);
}

#[test]
#[ignore = "needs jemalloc"]
fn an_earlier_library_keeps_its_calls_and_free_keeps_one_address() {
    let scratch = Scratch::new();
    let shim = scratch.compile("first_calloc.c", "shim.so", &["-DSHIM"]);
    let preloads = format!("{} {} {JEMALLOC}", shim.display(), scratch.agent().display());
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now"] {
        let program = scratch.program("first_calloc.c", &[binding]).env("LD_PRELOAD", &preloads);
        assert_eq!(program.succeed().stdout, "100 1\n", "{binding}");
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_auditor_still_binds_a_call_as_it_likes() {
    let scratch = Scratch::new();
    let auditor = scratch.compile("auditor.c", "auditor.so", &["-DAUDITOR"]);
    let auditor = auditor.to_str().unwrap();
    let program = |flags: &[&str]| {
        let program = scratch.program("auditor.c", &[&["-Wl,-z,lazy"], flags].concat());
        // With an auditor the loader sets the threads' storage up before it has seen the preloads.
        program
            .env("LD_PRELOAD", format!("{} {JEMALLOC}", scratch.agent().display()))
            .env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=20000")
    };
    let says = |program: Cmd| program.succeed().stdout;
    assert_eq!(says(program(&[])), "granted\n");
    assert_eq!(says(program(&[]).env("LD_AUDIT", auditor)), "refused\n");
    let plain = program(&[]);
    let loader = scratch.command("/lib64/ld-linux-x86-64.so.2").args(["--audit", auditor]);
    assert_eq!(says(plain.under(loader)), "refused\n");
    assert_eq!(says(program(&[&format!("-Wl,--audit,{auditor}")])), "refused\n");
}

#[test]
#[ignore = "needs jemalloc"]
fn operator_new_counts_once_after_a_handler_that_has_used_it() {
    let (scratch, jemalloc) = (Scratch::new(), Preloaded(JEMALLOC));
    jemalloc.follow(&scratch, &scratch.traced(&jemalloc.program(&scratch, "new_handler.cpp", &[])));
}

#[test]
#[ignore = "needs tcmalloc"]
fn an_allocator_that_grants_just_what_was_asked_has_no_size_for_a_page() {
    let (scratch, debugging) = (Scratch::new(), Preloaded("libtcmalloc_minimal_debug.so.4"));
    debugging
        .follow(&scratch, &scratch.traced(&debugging.program(&scratch, "reused_pages.cpp", &[])));
}

#[test]
#[ignore = "needs other allocators"]
fn an_allocators_own_entry_points_count_behind_a_script_and_without_the_launcher() {
    let scratch = Scratch::new();
    let jemalloc = Linked(JEMALLOC);
    for source in ["entries.c", "operators.cpp"] {
        let program = jemalloc.program(&scratch, source, &[]);
        let script = program.under(scratch.shell("exec \"$0\""));
        jemalloc.follow(&scratch, &scratch.traced(&script));
        jemalloc.follow(&scratch, &program.env("LD_PRELOAD", scratch.agent()));
    }
}

#[test]
#[ignore = "needs other allocators"]
fn an_allocators_own_entry_points_count_however_the_program_is_bound() {
    for flags in [&["-Wl,-z,now,-z,relro"][..], &["-fno-plt"], &["-fno-pie", "-no-pie"]] {
        Linked(JEMALLOC).check("operators.cpp", flags);
        Linked(JEMALLOC).check("entries.c", flags);
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_object_that_cannot_be_bound_is_a_gap_and_holds_up_no_other() {
    let scratch = Scratch::new();
    let library = scratch.compile("packed_mallocx.c", "libkeep.so", &["-DLIBRARY", "-Wl,-z,now"]);
    let flags = [library.to_str().unwrap()];
    let program = Linked(JEMALLOC).program(&scratch, "packed_mallocx.c", &flags);
    let [none, some] = ["0", "7"].map(|blocks| scratch.stat(&program.clone().arg(blocks)));
    let live = |stat: &qa::Report| stat.only().metric("memory.live.count");
    assert_eq!(live(&some) - live(&none), 7);
    assert_eq!(some.only().gaps(), ["allocator-entries"]);
}

#[test]
fn mallocx_stays_absent_on_glibc() {
    let scratch = Scratch::new();
    let output = scratch.same_when_traced(&scratch.program("weak_mallocx.c", &[]));
    assert_eq!(output.stdout, "weak 0, dlsym 0\n");
}

#[test]
fn a_local_plugin_keeps_its_own_operator_new() {
    let scratch = Scratch::new();
    let plain = scratch.compile("pool_plugin.cpp", "plain.so", &[]);
    let pool = scratch.compile("pool_plugin.cpp", "pool.so", &["-DPOOL"]);
    let host = scratch.program("host.c", &[]).args([&plain, &pool, &plain]);
    assert_eq!(scratch.same_when_traced(&host).stdout, "heap\npool\nheap\n");
}

#[test]
#[ignore = "needs other allocators"]
fn pvalloc_is_harmless_under_jemalloc_which_lacks_it() {
    let scratch = Scratch::new();
    scratch.traced(&Linked(JEMALLOC).program(&scratch, "foreign_pvalloc.c", &[])).succeed();
}

#[test]
#[ignore = "needs other allocators"]
fn a_remembered_size_class_is_what_the_allocator_grants_even_while_it_samples() {
    let scratch = Scratch::new();
    for library in [JEMALLOC, TCMALLOC] {
        let program = Preloaded(library)
            .program(&scratch, "classes.c", &[])
            .env("MALLOC_CONF", "prof:true,lg_prof_sample:12")
            .env("TCMALLOC_SAMPLE_PARAMETER", "4096");
        let [freed, kept] = ["0", "1"].map(|keep| scratch.stat(&program.clone().arg(keep)));
        let live = |stat: &qa::Report| stat.only().metric("memory.live.bytes");
        let granted: i64 = kept.output.stdout.trim().parse().unwrap();
        assert_eq!(live(&kept) - live(&freed), granted, "{library}");
    }
}
