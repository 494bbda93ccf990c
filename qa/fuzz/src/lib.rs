//! What the fuzz targets share. `qa/fuzz/run` builds and runs them.

#![cfg(feature = "targets")]

mod allocator;
pub mod chunks;
pub mod commands;
pub mod leak;
pub mod old;
mod script;
pub mod story;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

pub use script::Script;

/// Parts the pieces of an input, so that one can grow and leave the others in place.
pub const SEPARATOR: &[u8] = b"\xfe|";

/// The pieces of an input.
pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(bytes);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// Puts a target's first inputs into its corpus, before libFuzzer reads that.
pub fn sow(seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// This process's own directory.
pub fn scratch() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
    &PATH
}

/// Takes output. Unlike [`io::sink`], it has the output formatted.
pub struct Discard;

impl Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
