//! Whether a program can load the agent, judged from its file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{Access, access};
use symbols::Executable;

/// How many interpreters the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// The machine that the agent is built for, and the names of the loaders there.
#[cfg(target_arch = "x86_64")]
const NATIVE: (u16, [&str; 2]) = (libc::EM_X86_64, ["ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1"]);

/// Why the agent cannot count in a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// No loader runs in it.
    #[error("is statically linked, so it cannot load the agent and nothing in it can be seen")]
    Static,
    /// The loader runs in secure mode.
    #[error(
        "is setuid or setgid, or has file capabilities, so the loader ignores the agent and nothing in it can be seen"
    )]
    Privileged,
    /// The agent does not fit it.
    #[error("is not an x86-64 program, so it runs without the agent and nothing in it can be seen")]
    Foreign,
    /// It has a runtime that must come first.
    #[error(
        "is built with a sanitizer such as AddressSanitizer, which must be loaded first and has its own allocator, so it runs without the agent"
    )]
    Sanitized,
    /// Its own `malloc` comes before the agent's.
    #[error("has its own malloc, so its heap cannot be seen")]
    OwnAllocator,
    /// It has an allocator that the agent could count.
    #[error("has {0} linked in, so its heap cannot be seen without --linked-allocator patch")]
    LinkedAllocator(&'static str),
}

impl Obstacle {
    /// Whether the agent still loads, and counts all else.
    pub fn hides_only_heap(self) -> bool {
        matches!(self, Self::OwnAllocator | Self::LinkedAllocator(_))
    }

    /// Whether even trying to preload would disturb the program.
    pub(crate) fn forbids_preloading(self) -> bool {
        matches!(self, Self::Foreign | Self::Sanitized)
    }
}

/// The file that `execvp` would run for `command`. Unlike a shell it expands no `~` in `PATH`.
pub(crate) fn search_path(command: &OsStr) -> Option<PathBuf> {
    if command.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(command)).filter(|path| path.is_file());
    }
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&search).map(|dir| dir.join(command));
    candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}

/// What keeps the agent out of `command`, and the file at fault: for a script, its interpreter.
pub fn obstacle(command: &OsStr) -> Option<(PathBuf, Obstacle)> {
    let mut path = search_path(command)?;
    for _ in 0..MAX_INTERPRETERS {
        let Some(next) = interpreter(&path).filter(|path| path.is_file()) else { break };
        path = next;
    }
    let obstacle =
        processes::is_setuid(&path).then_some(Obstacle::Privileged).or_else(|| in_elf(&path))?;
    Some((path, obstacle))
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    Some(OsStr::from_bytes(line.split(u8::is_ascii_whitespace).next()?).into())
}

fn in_elf(path: &Path) -> Option<Obstacle> {
    let (native_machine, loaders) = NATIVE;
    let Executable::Elf64 { machine, interpreter } = Executable::read(path)? else {
        return Some(Obstacle::Foreign);
    };
    match interpreter {
        _ if machine != native_machine => return Some(Obstacle::Foreign),
        // The loader, run as a command, has no interpreter itself.
        None if loaders.iter().any(|name| path.ends_with(name)) => return None,
        None => return Some(Obstacle::Static),
        Some(_) => {}
    }
    let names = [&resource::SANITIZERS[..], &["malloc", "madvise"]].concat();
    let found = symbols::dynamic_symbols(path, &names).ok()?;
    let named = |name| found.iter().find(|symbol| symbol.name == name);
    if resource::SANITIZERS.into_iter().filter_map(named).any(|symbol| !symbol.is_weak) {
        return Some(Obstacle::Sanitized);
    }
    let linked = named("madvise").and_then(|_| {
        let constants = symbols::constants(path).ok()?;
        allocators::signature::allocator_in(&constants, &mut |bytes, text| bytes.find(text))
    });
    let own = named("malloc").filter(|symbol| symbol.is_defined).map(|_| Obstacle::OwnAllocator);
    match linked {
        Some(ledger::private::Allocator::Other) => Some(Obstacle::OwnAllocator),
        Some(allocator) => Some(Obstacle::LinkedAllocator(allocator.name())),
        None => own,
    }
}
