//! The source files that a trace names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// A larger file is not read.
const MAX_MEBIBYTES: u64 = 16;

/// Its lines, or none if it cannot be read.
pub fn read(path: &[u8]) -> Vec<String> {
    let path = Some(Path::new(OsStr::from_bytes(path))).filter(|path| path.is_file());
    let bytes = path.and_then(|path| text::file::read(path, MAX_MEBIBYTES).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).lines().map(String::from).collect()
}

/// Whether it has changed after a time, in nanoseconds since 1970.
pub fn is_newer(path: &[u8], time: u64) -> bool {
    let changed = std::fs::metadata(OsStr::from_bytes(path)).and_then(|it| it.modified());
    changed.is_ok_and(|changed| changed > UNIX_EPOCH + Duration::from_nanos(time))
}
