//! Builds the libraries that are preloaded, so that `rtrace` can carry them.
//!
//! Cargo cannot give one member of a workspace its own panic strategy and features, so each
//! is built by a cargo of its own, under the `agent` profile.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each library's package, file name and own linker flags. Sorting puts the agent's small statics
/// together, before its large ones. The C runtime's start files would cost each process three page
/// faults, and do nothing for it.
const LIBRARIES: &[(&str, &str, &[&str])] = &[
    (
        "agent",
        "librtrace.so",
        &[
            "-nostartfiles",
            "-Wl,-z,initfirst",
            "-Wl,--sort-section=name",
            "-Wl,-T,src/agent/librtrace/order.ld",
        ],
    ),
    ("memtransfer", "librtrace-memtransfer.so", &[]),
    ("gobject", "librtrace-gobject.so", &[]),
    ("qobject", "librtrace-qobject.so", &[]),
    ("lsan", "librtrace-lsan.so", &[]),
    ("detour", "librtrace-detour.so", &["-nostartfiles", "-Wl,-e,rtrace_detour"]),
    ("sp-context", "libsp-rtrace1.so.1", &[]),
];

/// With LLD's layout, SystemTap lists the probes but fires none. `defs` turns a path that can
/// panic into a link error, and `now` keeps the loader out of the wrappers. A process gets no
/// shadow stack unless every library says, by `shstk`, that it works with one.
const LINKER_FLAGS: &[&str] =
    &["-fuse-ld=bfd", "-Wl,-z,defs", "-Wl,-z,now", "-Wl,-z,nodelete", "-Wl,-z,shstk"];

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../../..");
    let mut hasher = DefaultHasher::new();
    let mut table = String::new();
    for &(package, name, flags) in LIBRARIES {
        let soname = format!("-Wl,-soname,{name}");
        let flags = flags.iter().copied().chain([soname.as_str()]);
        let file = build(&workspace, &out, package, flags.map(link_arg).collect());
        fs::read(&file).expect("the library was just built").hash(&mut hasher);
        write!(table, "({name:?}, include_bytes!({file:?})),").expect("a string takes any text");
    }
    // Generated modules are linked with this library's code. Linking it here too proves it sound.
    let object = format!("--emit=obj={}", out.join("module-runtime.o").display());
    build(&workspace, &out, "module-runtime", vec![object]);
    let source = format!(
        "const CARRIED: &[(&str, &[u8])] = &[{table}];\nconst FINGERPRINT: &str = \"{:016x}\";\n",
        hasher.finish()
    );
    fs::write(out.join("carried.rs"), source).expect("OUT_DIR is writable");
    for file in ["Cargo.toml", "Cargo.lock", "src/agent/librtrace/order.ld"] {
        println!("cargo::rerun-if-changed={}", workspace.join(file).display());
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn link_arg(flag: &str) -> String {
    format!("-Clink-arg={flag}")
}

fn build(workspace: &Path, out: &Path, package: &str, flags: Vec<String>) -> PathBuf {
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["rustc", "--locked", "--profile=agent", "--crate-type=cdylib"])
        .args(["--package", package, "--target", &target, "--target-dir"])
        .arg(out)
        // bpftrace and perf can leave a probe's frame only by its frame pointer.
        .args(["--", "-Cforce-frame-pointers=yes"])
        .args(LINKER_FLAGS.iter().copied().map(link_arg).chain(flags))
        // Flags such as coverage's would make the agent call malloc, and clippy makes no code.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "cannot build {package}");

    let stem = out.join(target).join("agent").join(format!("lib{}", package.replace('-', "_")));
    let rule = fs::read_to_string(stem.with_extension("d")).expect("cargo lists the sources");
    let sources = rule.split_once(": ").map_or("", |(_, sources)| sources).replace("\\ ", "\0");
    for source in sources.split_whitespace() {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    stem.with_extension("so")
}
