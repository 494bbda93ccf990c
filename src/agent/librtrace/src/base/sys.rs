//! Every system call that the agent makes.
//!
//! They bypass libc, so they are seen by no wrapper, are no cancellation points and
//! leave `errno` alone. One that is [forbidden](syscall_policy) is not made, and just fails.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ledger::layout::Word;
use preload::page;
use syscalls::Call;

use super::strings::c_string;
use super::syscall_policy;
use crate::arch;

/// An error number.
pub type Result<T> = core::result::Result<T, i32>;

/// Makes a call. Within this module, each use stands in a function whose signature or
/// contract makes the pointers among the arguments valid.
macro_rules! call {
    ($call:ident $(, $arg:expr)*) => {{
        let mut args = [0; 6];
        args.iter_mut().zip([$($arg as usize),*]).for_each(|(to, from)| *to = from);
        if syscall_policy::forbidden() & Call::$call.bit() != 0 {
            Err(libc::EPERM)
        } else {
            // SAFETY: the function that uses this macro passes only pointers that its signature
            // or its contract makes valid.
            match unsafe { arch::syscall(const { Call::$call.number() }, args) } {
                error @ -4095..0 => Err(-error as i32),
                result => Ok(result as usize),
            }
        }
    }};
}

/// A descriptor that the agent holds for a moment.
pub struct Fd(i32);

impl Drop for Fd {
    fn drop(&mut self) {
        let _ = call!(Close, self.0);
    }
}

impl Fd {
    /// Opens a path for reading.
    pub fn path(path: &CStr, flags: i32) -> Result<Self> {
        call!(Openat, libc::AT_FDCWD, path.as_ptr(), flags | libc::O_CLOEXEC)
            .map(|fd| Self(fd as i32))
    }

    pub fn directory(path: &CStr) -> Result<Self> {
        Self::path(path, libc::O_DIRECTORY)
    }

    pub fn number(&self) -> i32 {
        self.0
    }

    /// Opens a file in this directory, following no link and waiting on nothing.
    pub fn open(&self, name: &CStr, flags: i32) -> Result<Self> {
        let flags = flags | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        call!(Openat, self.0, name.as_ptr(), flags, 0o600).map(|fd| Self(fd as i32))
    }

    /// Reads into `buffer`, and gives the part that was filled.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let length = call!(Read, self.0, buffer.as_mut_ptr(), buffer.len())?;
        Ok(buffer.get(..length).unwrap_or_default())
    }

    /// Renames a file in this directory.
    pub fn rename(&self, from: &CStr, to: &CStr) -> Result<()> {
        call!(Renameat, self.0, from.as_ptr(), self.0, to.as_ptr()).map(drop)
    }

    /// Removes a file from this directory, if it can.
    pub fn unlink(&self, name: &CStr) {
        let _ = call!(Unlinkat, self.0, name.as_ptr());
    }

    /// Visits the names in this directory from its start, for as long as `visit` gives true.
    #[inline(never)]
    pub fn list(&self, visit: &mut dyn FnMut(&CStr) -> bool) -> Result<()> {
        call!(Lseek, self.0)?;
        let mut buffer = [0u8; 1024];
        loop {
            let length = call!(Getdents, self.0, buffer.as_mut_ptr(), buffer.len())?;
            let mut rest = buffer.get(..length).unwrap_or_default();
            if rest.is_empty() {
                return Ok(());
            }
            // A `linux_dirent64` has its length at byte 16 and its name at byte 19.
            while let Some(&[low, high, _, ref name @ ..]) = rest.get(16..) {
                if !visit(c_string(name)) {
                    return Ok(());
                }
                let length = usize::from(u16::from_ne_bytes([low, high])).max(1);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }

    /// Whether anyone holds an open-file lock on this byte of the file.
    pub fn is_byte_locked(&self, byte: u64) -> bool {
        self.length_of_lock(byte).is_some()
    }

    /// The length of an open-file lock that anyone holds on this byte of the file.
    pub fn length_of_lock(&self, byte: u64) -> Option<u64> {
        let kind = libc::F_WRLCK as i16;
        let mut lock =
            libc::flock { l_type: kind, l_whence: 0, l_start: byte as i64, l_len: 1, l_pid: 0 };
        call!(Fcntl, self.0, libc::F_OFD_GETLK, &raw mut lock).ok()?;
        (lock.l_type != libc::F_UNLCK as i16).then_some(lock.l_len as u64)
    }

    /// Takes a shared or exclusive `flock`, without waiting.
    pub fn try_lock(&self, kind: i32) -> Result<()> {
        call!(Flock, self.0, kind | libc::LOCK_NB).map(drop)
    }

    /// Sets the file's mode, whatever the umask made of it.
    pub fn set_mode(&self, mode: u32) -> Result<()> {
        call!(Fchmod, self.0, mode).map(drop)
    }

    /// Sets the file's length, unless that would raise SIGXFSZ.
    pub fn set_length(&self, length: usize) -> Result<()> {
        if soft_limit(libc::RLIMIT_FSIZE)? < length as u64 {
            return Err(libc::EFBIG);
        }
        call!(Ftruncate, self.0, length).map(drop)
    }

    pub fn status(&self) -> Result<libc::stat> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        call!(Fstat, self.0, status.as_mut_ptr())?;
        // SAFETY: the call succeeded, so the kernel has filled the struct in.
        Ok(unsafe { status.assume_init() })
    }

    /// The word at this offset of the file, or 0 beyond its end.
    pub fn word_at(&self, offset: usize) -> Result<u64> {
        let mut word = 0u64;
        call!(Pread, self.0, &raw mut word, size_of::<u64>(), offset).map(|_| word)
    }

    /// Maps the file's first `length` bytes, shared.
    pub fn map(&self, length: usize, protection: i32) -> Result<usize> {
        call!(Mmap, mmap_hint(length), length, protection, libc::MAP_SHARED, self.0)
    }

    /// The same in the place of another mapping.
    ///
    /// # Safety
    /// That must be the agent's, and the file a valid stand-in.
    pub unsafe fn map_over(&self, address: usize, length: usize) -> Result<usize> {
        call!(Mmap, address, length, READ_WRITE, libc::MAP_SHARED | libc::MAP_FIXED, self.0)
    }
}

pub fn soft_limit(resource: u32) -> Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    call!(Prlimit, 0, resource, 0, &raw mut limit).map(|_| limit.rlim_cur)
}

/// The protection of memory that can be read and written.
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Maps private, zeroed memory.
pub fn map_private(length: usize) -> Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let address = call!(Mmap, mmap_hint(length), length, READ_WRITE, flags, -1i32)?;
    if UNLOCKS_NEW_MAPPINGS.load(Relaxed) {
        unlock_pages(&(address..address + length));
    }
    Ok(address)
}

/// Maps private, zeroed memory at an address if that is free, and else anywhere.
pub fn map_private_at(hint: usize, length: usize) -> Result<usize> {
    call!(Mmap, hint, length, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1i32)
}

/// Puts private, zeroed memory in the place of a mapping.
///
/// # Safety
/// That must be the agent's, and all zeroes a valid stand-in.
pub unsafe fn zero_over(address: usize, length: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    let _ = call!(Mmap, address, length, READ_WRITE, flags, -1i32);
}

static UNLOCKS_NEW_MAPPINGS: AtomicBool = AtomicBool::new(false);

/// Keeps private memory from counting against the program's limit under `MCL_FUTURE`.
pub fn unlock_new_mappings() {
    UNLOCKS_NEW_MAPPINGS.store(true, Relaxed);
}

/// Locks a range, as far as that is possible. Unless `on_fault`, its pages are made resident.
pub fn lock_pages(range: &Range<usize>, on_fault: bool) {
    let _ = if on_fault {
        call!(Mlock2, range.start, range.end - range.start, libc::MLOCK_ONFAULT)
    } else {
        call!(Mlock, range.start, range.end - range.start)
    };
}

pub fn unlock_pages(range: &Range<usize>) {
    let _ = call!(Munlock, range.start, range.end - range.start);
}

pub fn unlock_all_pages() {
    let _ = call!(Munlockall);
}

const HINT_SPAN: usize = 1 << 40;

static HINTS_ENABLED: AtomicBool = AtomicBool::new(false);
/// The sum of the lengths that hints have been asked for.
static HINTED: AtomicUsize = AtomicUsize::new(0);

/// Gives new mappings an [`mmap_hint`] from now on. ThreadSanitizer would not start with a mapping
/// at such an address, and until the program runs it has made no holes to avoid.
pub fn enable_mmap_hint() {
    HINTS_ENABLED.store(true, Relaxed);
}

/// A hint for `mmap`, far below the libraries. Without one the kernel fills a hole that the program
/// has just made, and the program may go on to unmap or map over that whole range.
fn mmap_hint(length: usize) -> usize {
    let offset = HINTED.fetch_add(page::round_up(length), Relaxed) % HINT_SPAN;
    first_hint().map_or(0, |start| start + offset)
}

fn first_hint() -> Option<usize> {
    let here = page::round_down((&raw const HINTED).addr());
    here.checked_sub(arch::MMAP_HINT_DISTANCE).filter(|_| HINTS_ENABLED.load(Relaxed))
}

/// The addresses that hints have led to.
pub fn hinted_range() -> Range<usize> {
    first_hint().map_or(0..0, |start| start..start + HINTED.load(Relaxed).min(HINT_SPAN))
}

/// # Safety
/// The range must be a mapping of the agent's that nothing refers to.
pub unsafe fn unmap(address: usize, length: usize) {
    let _ = call!(Munmap, address, length);
}

/// Moves one mapping over another of the same length, in one step.
///
/// # Safety
/// Both must be the agent's, nothing may refer to the first, and it must be a valid stand-in.
pub unsafe fn move_mapping(from: usize, to: usize, length: usize) -> Result<()> {
    call!(Mremap, from, length, length, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to).map(drop)
}

/// Maps `length` bytes of a shared file again, from the page that is mapped at `first_page` on,
/// without a descriptor. `mremap` takes no hint, so one page is moved to a hinted address and then
/// grown.
pub fn map_onwards(first_page: usize, length: usize) -> Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let window = call!(Mmap, mmap_hint(length), page::size(), libc::PROT_NONE, flags, -1i32)?;
    let fixed = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    let grown = call!(Mremap, first_page, 0, page::size(), fixed, window).and_then(|_| {
        // After `mlockall`, growing the mapping would make all of it resident. Only a locked page
        // refuses `MADV_DONTNEED`.
        if call!(Madvise, window, page::size(), libc::MADV_DONTNEED) == Err(libc::EINVAL) {
            call!(Munlock, window, page::size())?;
        }
        call!(Mremap, window, page::size(), length, libc::MREMAP_MAYMOVE)
    });
    grown.inspect_err(|_| _ = call!(Munmap, window, page::size()))
}

/// # Safety
/// The advice must suit whatever lives in the range.
pub unsafe fn advise(address: usize, length: usize, advice: i32) -> Result<()> {
    call!(Madvise, address, length, advice).map(drop)
}

/// The kernel's `struct prctl_mm_map`.
#[repr(C)]
pub struct MemoryBounds {
    pub code: [u64; 2],
    pub data: [u64; 2],
    /// Where the break began, and where it is.
    pub heap: [u64; 2],
    pub stack: u64,
    pub arguments: [u64; 2],
    pub environment: [u64; 2],
    /// A new auxiliary vector, or 0.
    pub auxv: u64,
    pub auxv_size: u32,
    /// A new executable's descriptor, or -1.
    pub executable: i32,
}

/// Tells the kernel where the parts of the process lie. That needs no privilege.
///
/// # Safety
/// Each bound must be true, and the program must hold nothing that it took with `brk`.
pub unsafe fn set_memory_bounds(bounds: &MemoryBounds) -> Result<()> {
    let (address, size) = ((&raw const *bounds).addr(), size_of::<MemoryBounds>());
    call!(Prctl, libc::PR_SET_MM, libc::PR_SET_MM_MAP, address, size).map(drop)
}

/// Whether `madvise` accepts advice that does not exist. qemu-user does, and answers in the same
/// way to `MADV_WIPEONFORK` and `MADV_DONTFORK`, which it does not follow.
pub fn ignores_advice() -> bool {
    call!(Madvise, 0, 0, -1i32).is_ok()
}

/// # Safety
/// The protection must allow every access that the page gets until it is changed again.
pub unsafe fn protect(start: usize, protection: i32) -> Result<()> {
    // SAFETY: the contracts are the same.
    unsafe { protect_all(start, page::size(), protection) }
}

/// # Safety
/// As for [`protect`], of each page.
pub unsafe fn protect_all(start: usize, length: usize, protection: i32) -> Result<()> {
    call!(Mprotect, start, length, protection).map(drop)
}

/// Gives the page of an unused word its memory, and zeroes the word. On a full file system the
/// agent's own first store would raise `SIGBUS`, whereas the kernel's store only fails.
/// `rt_sigprocmask` makes the store, since any seccomp filter of a threaded program allows it.
pub fn reserve(word: &Word) -> Result<()> {
    call!(Sigprocmask, libc::SIG_BLOCK, 0, word.0.as_ptr(), size_of::<Word>())?;
    word.set(0);
    Ok(())
}

/// Blocks the calling thread's signals until it is dropped.
pub struct SignalsBlocked(Option<u64>);

impl SignalsBlocked {
    pub fn new() -> Self {
        let (all, mut before) = (u64::MAX, 0u64);
        let blocked =
            call!(Sigprocmask, libc::SIG_BLOCK, &raw const all, &raw mut before, size_of::<u64>());
        Self(blocked.ok().map(|_| before))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            let args =
                [libc::SIG_SETMASK as usize, (&raw const before).addr(), 0, size_of::<u64>(), 0, 0];
            // SAFETY: the mask is readable. It must come back even if another thread is just now
            // installing a filter, so the policy is not consulted.
            unsafe { arch::syscall(libc::SYS_rt_sigprocmask, args) };
        }
    }
}

/// Whether the kernel reaps the process's children by itself. False if that cannot be asked.
pub fn ignores_children() -> bool {
    // The kernel's `struct sigaction` begins with the handler and the flags.
    let mut action = [0usize; 4];
    call!(Sigaction, libc::SIGCHLD, 0, action.as_mut_ptr(), size_of::<u64>()).is_ok()
        && (action[0] == libc::SIG_IGN || action[1] as i32 & libc::SA_NOCLDWAIT != 0)
}

/// Whether the file exists with these permissions. False if that cannot be asked.
pub fn may_access(path: &CStr, mode: i32) -> bool {
    let [a, b, c, d] = arch::path_call_args(path.as_ptr().addr(), mode as usize, 0);
    call!(Access, a, b, c, d).is_ok()
}

/// Whether a page can be read, unless that cannot be asked. The kernel reads the new signal
/// mask before it finds that the operation is none that it knows.
pub fn is_readable(start: usize) -> Option<bool> {
    match call!(Sigprocmask, -1i32, start, 0, size_of::<Word>()) {
        Err(libc::EINVAL) => Some(start != 0),
        Err(libc::EFAULT) => Some(false),
        _ => None,
    }
}

/// Whether all the pages of a range can be read.
pub fn are_readable(range: &Range<usize>) -> bool {
    let start = page::round_down(range.start);
    let is_page = |page| is_readable(page) == Some(true);
    call!(Madvise, start, range.end.wrapping_sub(start), libc::MADV_POPULATE_READ).is_ok()
        || (start..range.end).step_by(page::size().max(1)).all(is_page)
}

/// Whether a page can be written, unless that cannot be asked, as before Linux 5.14.
pub fn is_writable(start: usize) -> Option<bool> {
    let populate = |start, length| call!(Madvise, start, length, libc::MADV_POPULATE_WRITE).is_ok();
    populate(start, page::size()).then_some(true).or_else(|| populate(0, 0).then_some(false))
}

/// Writes the path of the running program to `buffer`, and gives its length.
pub fn program_path(buffer: &mut [u8]) -> Result<usize> {
    read_link(c"/proc/self/exe", buffer)
}

pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize> {
    let path = path.as_ptr().addr();
    let [a, b, c, d] = arch::path_call_args(path, buffer.as_mut_ptr() as usize, buffer.len());
    call!(Readlink, a, b, c, d)
}

/// The calling thread's id, or 0.
pub fn thread_id() -> u32 {
    call!(Gettid).unwrap_or(0) as u32
}

/// Whether a descriptor is known to be open.
pub fn is_open(fd: i32) -> bool {
    call!(Fcntl, fd, libc::F_GETFD).is_ok()
}

/// What the kernel knows of a System V segment.
pub fn segment_status(id: i32) -> Result<libc::shmid_ds> {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    call!(Shmctl, id, libc::IPC_STAT, status.as_mut_ptr())?;
    // SAFETY: all zeroes is valid, and so is what the kernel wrote.
    Ok(unsafe { status.assume_init() })
}

/// What the kernel knows of the file system that holds a path.
pub fn file_system(path: &CStr) -> Result<libc::statfs> {
    let mut status = MaybeUninit::<libc::statfs>::zeroed();
    call!(Statfs, path.as_ptr(), status.as_mut_ptr())?;
    // SAFETY: all zeroes is valid, and so is what the kernel wrote.
    Ok(unsafe { status.assume_init() })
}

/// Writes the current directory to `buffer`, and gives its length.
pub fn current_directory(buffer: &mut [u8]) -> Result<usize> {
    call!(Getcwd, buffer.as_mut_ptr(), buffer.len()).map(|length| length.saturating_sub(1))
}

pub fn pid() -> Result<u64> {
    call!(Getpid).map(|pid| pid as u64)
}

/// The parent's id, or 0.
pub fn parent_pid() -> u64 {
    call!(Getppid).unwrap_or(0) as u64
}

/// The nanoseconds of a clock.
pub fn now(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let _ = call!(ClockGettime, clock, &raw mut time);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A random number, or early in boot at least a varying one.
pub fn random() -> u64 {
    let mut number = 0u64;
    match call!(Getrandom, &raw mut number, size_of::<u64>(), libc::GRND_NONBLOCK) {
        Ok(_) => number,
        Err(_) => now(libc::CLOCK_MONOTONIC) ^ pid().unwrap_or(0) << 42,
    }
}

/// Lets other threads run for about this many microseconds, or spins if that is forbidden.
pub fn pause(microseconds: u32) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: i64::from(microseconds) * 1000 };
    if call!(Nanosleep, &raw const time) == Err(libc::EPERM) {
        (0..microseconds * 25).for_each(|_| core::hint::spin_loop());
    }
}

/// Has whole pages of private memory read as zeroes again.
///
/// # Safety
/// Nothing may need their content.
pub unsafe fn discard(pages: &Range<usize>) -> Result<()> {
    call!(Madvise, pages.start, pages.len(), libc::MADV_DONTNEED).map(drop)
}
