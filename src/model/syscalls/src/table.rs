//! The list of every system call that the agent can make.

use crate::arch;

/// A set of calls, with one [bit](Call::bit) for each.
pub type Calls = u64;

macro_rules! calls {
    ($($call:ident = $module:ident::$name:ident,)*) => {
        #[derive(Clone, Copy)]
        pub enum Call { $($call,)* }

        /// The kernel's number of each [`Call`], in order.
        pub const NUMBERS: &[i64] = &[$($module::$name),*];
        /// And its name, after `SYS_`.
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

calls! {
    Access = arch::SYS_access,
    ClockGettime = libc::SYS_clock_gettime,
    Close = libc::SYS_close,
    Fchmod = libc::SYS_fchmod,
    Fcntl = libc::SYS_fcntl,
    Flock = libc::SYS_flock,
    Fstat = libc::SYS_fstat,
    Ftruncate = libc::SYS_ftruncate,
    Getcwd = libc::SYS_getcwd,
    Getdents = libc::SYS_getdents64,
    Getpid = libc::SYS_getpid,
    Getppid = libc::SYS_getppid,
    Getrandom = libc::SYS_getrandom,
    Gettid = libc::SYS_gettid,
    Lseek = libc::SYS_lseek,
    Madvise = libc::SYS_madvise,
    Mlock = libc::SYS_mlock,
    Mlock2 = libc::SYS_mlock2,
    Mmap = libc::SYS_mmap,
    Mprotect = libc::SYS_mprotect,
    Mremap = libc::SYS_mremap,
    Munlock = libc::SYS_munlock,
    Munlockall = libc::SYS_munlockall,
    Munmap = libc::SYS_munmap,
    Nanosleep = libc::SYS_nanosleep,
    Openat = libc::SYS_openat,
    Prctl = libc::SYS_prctl,
    Pread = libc::SYS_pread64,
    Prlimit = libc::SYS_prlimit64,
    Read = libc::SYS_read,
    Readlink = arch::SYS_readlink,
    Renameat = libc::SYS_renameat,
    Shmctl = libc::SYS_shmctl,
    Sigaction = libc::SYS_rt_sigaction,
    Sigprocmask = libc::SYS_rt_sigprocmask,
    Statfs = libc::SYS_statfs,
    Unlinkat = libc::SYS_unlinkat,
}

const _: () = assert!(NUMBERS.len() <= Calls::BITS as usize);

impl Call {
    pub const fn number(self) -> i64 {
        NUMBERS[self as usize]
    }

    pub const fn bit(self) -> Calls {
        1 << self as u32
    }
}

/// The calls without which the agent loses so little that a filter for them makes no sandbox.
pub const DISPENSABLE: Calls = Call::Sigaction.bit() | AT_START_ONLY;
/// The calls that are made only as a scanned program starts.
pub const AT_START_ONLY: Calls = Call::Prctl.bit();
