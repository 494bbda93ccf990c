//! What the installed agent needs from a system, and what it adds to a program's symbols.

use qa::Scratch;

/// Imports that would allocate, take a lock that the program may hold, print or end it.
const FORBIDDEN: &[&str] = &[
    "__tls_get_addr",
    "__cxa_thread_atexit_impl",
    "_Unwind_Backtrace",
    "_Unwind_Find_FDE",
    "_Unwind_Resume",
    "backtrace",
    "rust_eh_personality",
    "abort",
    "exit",
    "printf",
    "fprintf",
    "fwrite",
    "pthread_create",
    "pthread_getattr_np",
    "pthread_mutex_lock",
    "sigaction",
    "signal",
    // The memtransfer module would count these as the program's.
    "memcpy",
    "memmove",
    "memset",
];

fn inspect(tool: &str, options: &[&str]) -> String {
    let scratch = Scratch::new();
    scratch.command(tool).args(options).arg(scratch.agent()).succeed().stdout
}

/// Dynamic symbols as `name` or `name@VERSION`.
fn symbols(which: &str) -> Vec<String> {
    let listing = inspect("nm", &["--dynamic", "--format=just-symbols", which]);
    assert!(!listing.is_empty());
    listing.lines().map(String::from).collect()
}

#[test]
fn it_needs_only_glibc_2_34() {
    let dynamic = inspect("readelf", &["--dynamic"]);
    for needed in dynamic.lines().filter(|line| line.contains("(NEEDED)")) {
        assert!(needed.contains("[libc.so.6]") || needed.contains("[ld-linux-"), "{needed}");
    }
    let imports = symbols("--undefined-only");
    let versions: Vec<_> = imports.iter().filter_map(|name| name.split_once("@GLIBC_")).collect();
    assert!(!versions.is_empty());
    for (name, version) in versions {
        let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
        assert!(minor.is_some_and(|minor| minor <= 34), "{name} needs GLIBC_{version}");
    }
}

#[test]
fn it_imports_nothing_that_could_harm_the_program() {
    let imports = symbols("--undefined-only");
    let names = imports.iter().map(|import| import.split('@').next().unwrap());
    assert_eq!(names.filter(|name| FORBIDDEN.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn it_exports_no_operator_and_nothing_of_jemallocs() {
    let exports = symbols("--defined-only");
    assert!(exports.contains(&"malloc".into()));
    for name in exports {
        assert!(!name.starts_with("_Z") && !name.starts_with("_R"), "{name}");
        assert!(!name.ends_with("allocx"), "{name}");
    }
}

#[test]
fn exceptions_pass_through_it_without_a_landing_pad() {
    let sections = inspect("readelf", &["--sections", "--wide"]);
    assert!(sections.contains(".eh_frame_hdr"), "{sections}");
    assert!(!sections.contains(".gcc_except_table"), "{sections}");
}

#[test]
fn it_does_not_make_the_stack_executable() {
    let segments = inspect("readelf", &["--segments", "--wide"]);
    let stack = segments.lines().find(|line| line.contains("GNU_STACK")).unwrap();
    assert!(stack.contains(" RW "), "{stack}");
}

/// The linker's script and the assembly must agree on this, and nothing else would notice if they did not.
#[test]
fn the_usual_malloc_and_free_take_few_lines_of_the_cache() {
    let address = |function: &str, piece: &str| {
        let code =
            inspect("objdump", &["--no-show-raw-insn", &format!("--disassemble={function}")]);
        let line = code.lines().find(|line| line.contains(piece)).expect(&code);
        u64::from_str_radix(line.split([' ', ':']).find(|it| !it.is_empty()).unwrap(), 16).unwrap()
    };
    let (start, returned) = (address("malloc", "<malloc>:"), address("malloc", "\tpop "));
    assert_eq!((returned % 64, returned / 64 - start / 64), (0, 1));
    assert!(address("malloc", "\tret") < returned + 128);
    let free = address("free", "<free>:");
    assert_eq!((free % 64, free / 4096), (0, start / 4096));
}
