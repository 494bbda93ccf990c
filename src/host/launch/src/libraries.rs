//! Where the libraries to preload are: installed beside `rtrace`, or unpacked from it.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

include!(concat!(env!("OUT_DIR"), "/carried.rs"));

/// The agent's file name.
pub const AGENT: &str = "librtrace.so";

/// The library that defines LeakSanitizer's functions.
pub const LSAN: &str = "librtrace-lsan.so";

/// The object file that generated modules are linked with.
pub const MODULE_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/module-runtime.o"));

/// The agent's file.
pub fn agent_bytes() -> &'static [u8] {
    CARRIED.iter().find(|(name, _)| *name == AGENT).expect("the agent is carried").1
}

/// There is no installed agent, and nowhere to unpack one.
#[derive(Debug, thiserror::Error)]
#[error("cannot unpack the agent: {}; install rtrace with `make install`", attempts.join("; "))]
pub struct LibraryError {
    attempts: Vec<String>,
}

/// Whether the loader takes this path whole in `LD_PRELOAD`, where nothing can be quoted.
pub(crate) fn can_be_preloaded(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// Where `make install` puts the libraries, seen from this program.
pub(crate) fn installed_directory() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.ancestors().nth(2)?.join("lib/rtrace"))
}

/// A directory that holds the agent and the separate modules.
pub fn library_directory() -> Result<PathBuf, LibraryError> {
    if let Some(dir) =
        installed_directory().filter(|dir| can_be_preloaded(dir) && dir.join(AGENT).is_file())
    {
        return Ok(dir);
    }
    // Not in a home directory: the files must stay readable when a daemon changes its user.
    let uid = rustix::process::geteuid().as_raw();
    let parents = ["/var/tmp".into(), "/tmp".into(), std::env::temp_dir()];
    let own = parents.map(|parent| parent.join(format!("rtrace-libraries-{uid}")));
    let system = (uid == 0).then(|| PathBuf::from("/var/cache/rtrace"));
    let mut attempts = Vec::new();
    for parent in system.into_iter().chain(own) {
        match unpack(&parent, uid) {
            Ok(dir) => return Ok(dir),
            Err(error) => attempts.push(format!("{}: {error}", parent.display())),
        }
    }
    Err(LibraryError { attempts })
}

fn unpack(parent: &Path, uid: u32) -> io::Result<PathBuf> {
    if !parent.is_absolute() || !can_be_preloaded(parent) {
        return Err(io::Error::other("the loader cannot take this path"));
    }
    make_directory(parent)?;
    let metadata = parent.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != uid || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    if statvfs(parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let dir = parent.join(FINGERPRINT);
    let is_complete = |&(name, bytes): &(&str, &[u8])| {
        dir.join(name).metadata().is_ok_and(|file| file.len() == bytes.len() as u64)
    };
    if !CARRIED.iter().all(is_complete) {
        write_libraries(&dir)?;
    }
    Ok(dir)
}

/// Makes a directory that everyone may read, whatever the umask, unless there is one.
fn make_directory(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o755).create(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// Writes the libraries that `rtrace` carries into `dir`. Each replaces an older one by a
/// rename, which leaves the processes that have that one mapped unharmed.
pub fn write_libraries(dir: &Path) -> io::Result<()> {
    make_directory(dir)?;
    for (name, bytes) in CARRIED {
        let temporary = dir.join(format!(".{name}.{}", std::process::id()));
        fs::write(&temporary, bytes)
            .and_then(|()| fs::set_permissions(&temporary, Permissions::from_mode(0o644)))
            .and_then(|()| fs::rename(&temporary, dir.join(name)))
            .inspect_err(|_| _ = fs::remove_file(&temporary))?;
    }
    Ok(())
}
