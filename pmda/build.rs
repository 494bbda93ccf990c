//! Links with GNU ld: with LLD's default layout, SystemTap lists the probes and fires none.

fn main() {
    println!("cargo::rustc-link-arg-bins=-fuse-ld=bfd");
    println!("cargo::rerun-if-changed=build.rs");
}
