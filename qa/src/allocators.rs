//! The allocators that servers use in place of glibc's.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::{Cmd, Scratch};

pub const JEMALLOC: &str = "libjemalloc.so.2";
pub const TCMALLOC: &str = "libtcmalloc_minimal.so.4";
pub const NAMES: [&str; 4] = ["glibc", "jemalloc", "tcmalloc", "mimalloc"];

/// mimalloc's library name follows its major version.
pub fn mimalloc() -> &'static str {
    let third = std::path::Path::new("/usr/lib/x86_64-linux-gnu/libmimalloc.so.3");
    if third.exists() { "libmimalloc.so.3" } else { "libmimalloc.so.2" }
}

/// The value of `LD_PRELOAD` for each of [`NAMES`].
pub fn preloads() -> [&'static str; 4] {
    ["", JEMALLOC, TCMALLOC, mimalloc()]
}

/// An allocator to link into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Archive {
    Jemalloc,
    Tcmalloc,
    Mimalloc,
}

const JEMALLOC_ARCHIVE: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a";
const RUST_PROJECT: &str = "qa/programs/linked/Cargo.toml";

impl Archive {
    pub const ALL: [Self; 3] = [Self::Jemalloc, Self::Tcmalloc, Self::Mimalloc];

    /// What a compiler needs to link all of it.
    pub fn flags(self, scratch: &Scratch) -> [&'static str; 5] {
        // Debian has no archive of mimalloc.
        static MIMALLOC: OnceLock<String> = OnceLock::new();
        let compile = || {
            let object = built("mimalloc.o");
            let compiler = scratch.command("gcc").args([
                "-c",
                "-O2",
                "-fPIC",
                "-ftls-model=initial-exec",
                "-o",
            ]);
            compiler.arg(&object).args(Self::mimalloc_source(scratch)).succeed();
            object.display().to_string()
        };
        let file = match self {
            Self::Jemalloc => JEMALLOC_ARCHIVE,
            Self::Tcmalloc => "-l:libtcmalloc_minimal.a",
            Self::Mimalloc => MIMALLOC.get_or_init(compile),
        };
        ["-Wl,--whole-archive", file, "-Wl,--no-whole-archive", "-lstdc++", "-lm"]
    }

    /// What a compiler needs to compile mimalloc as the program's `malloc`.
    pub fn mimalloc_source(scratch: &Scratch) -> Vec<String> {
        let top = crate::crate_directory_in(scratch, RUST_PROJECT, "libmimalloc-sys")
            .join("c_src/mimalloc/v3");
        let top = top.display();
        vec![
            "-DMI_MALLOC_OVERRIDE".into(),
            "-DNDEBUG".into(),
            "-fno-builtin-malloc".into(),
            format!("-I{top}/include"),
            format!("{top}/src/static.c"),
        ]
    }
}

fn built(name: &str) -> PathBuf {
    let directory = crate::target_dir().join("linked");
    std::fs::create_dir_all(&directory).unwrap();
    directory.join(name)
}

/// A program of `qa/programs/linked`, with `lto` as in a Cargo profile.
///
/// The crate's own jemalloc takes minutes to build, so it is given Debian's under the same names,
/// unless `QA_BUILD_JEMALLOC` is set.
pub fn rust_program(scratch: &Scratch, name: &str, lto: &str) -> Cmd {
    let mut cargo = scratch.command(env!("CARGO")).args([
        "build",
        "--release",
        "--locked",
        "--bin",
        name,
        "--manifest-path",
    ]);
    if std::env::var_os("QA_BUILD_JEMALLOC").is_none() {
        let archive = built("libprefixed.a");
        let rename = r#"nm -gP --defined-only "$0" | awk 'NF > 2 && $2 != "V" && $1 !~ /^(_Z|DW|pthread)/ { print $1, "_rjem_" $1 }' | sort -u > names
            [[ -e $1 ]] || objcopy --redefine-syms names "$0" "$1""#;
        scratch.shell(rename).arg(JEMALLOC_ARCHIVE).arg(&archive).succeed();
        cargo = cargo.env("JEMALLOC_OVERRIDE", archive);
    }
    let cargo = cargo.arg(crate::source(RUST_PROJECT)).arg("--target-dir").arg(built("rust"));
    cargo.env("CARGO_PROFILE_RELEASE_LTO", lto).timeout(5 * crate::DEADLINE).succeed();
    std::fs::copy(built("rust/release").join(name), scratch.path(name)).unwrap();
    scratch.command(scratch.path(name))
}
