//! The numbers of wrapped functions.

/// A wrapped function's number: a place in the table, or one that a process declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function(pub u16);

/// Large-file, fortified and sized forms of a function share the plain form's name.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "unknown",
    "malloc", "free", "calloc", "realloc", "reallocarray", "posix_memalign", "aligned_alloc",
    "memalign", "valloc", "pvalloc", "mallocx", "rallocx", "xallocx", "dallocx", "sdallocx",
    "operator new", "operator new[]", "operator delete", "operator delete[]",
    "open", "openat", "creat", "open_by_handle_at", "close", "close_range", "closefrom",
    "dup", "dup2", "dup3", "fcntl", "ioctl", "pipe", "pipe2", "socket", "socketpair", "accept",
    "accept4", "bind", "connect", "recvmsg", "recvmmsg", "epoll_create", "epoll_create1", "eventfd",
    "signalfd", "timerfd_create", "inotify_init", "inotify_init1", "fanotify_init", "memfd_create",
    "pidfd_open", "pidfd_getfd", "posix_openpt", "getpt", "openpty", "forkpty", "login_tty",
    "mkstemp", "mkostemp", "mkstemps", "mkostemps", "opendir", "closedir", "mq_open", "mq_close",
    "fsopen", "fsmount", "fspick", "open_tree",
    "fopen", "fdopen", "freopen", "popen", "tmpfile", "fmemopen", "open_memstream",
    "open_wmemstream", "fopencookie", "setmntent", "fclose", "pclose", "endmntent", "fcloseall",
    "shm_open", "shm_unlink", "mmap", "munmap", "mremap", "shmget", "shmat", "shmdt", "shmctl",
    "memcpy", "mempcpy", "memmove", "memccpy", "memset", "bcopy", "bzero", "explicit_bzero",
    "strcpy", "stpcpy", "strncpy", "stpncpy", "strcat", "strncat", "strdup", "strndup",
    "wmemcpy", "wmempcpy", "wmemmove", "wmemset", "wcscpy", "wcpcpy", "wcsncpy", "wcpncpy",
    "wcscat", "wcsncat", "wcsdup",
    "g_object_new", "g_object_finalize", "g_object_ref", "g_object_unref",
    "QObject::QObject", "QObject::~QObject",
    "pthread_create", "pthread_join", "pthread_detach", "pthread_exit", "thrd_create", "thrd_join",
    "thrd_detach",
    "fork", "vfork", "posix_spawn", "wait", "waitpid", "wait3", "wait4", "waitid", "sigaction",
    "inotify_add_watch", "inotify_rm_watch", "read",
    "pidfd_spawn", "openat2",
    "PyMem_Malloc", "PyMem_Calloc", "PyMem_Realloc", "PyMem_Free",
    "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc", "PyObject_Free",
];

impl Function {
    /// Stands for a function that has no name.
    pub const UNKNOWN: Self = Self(0);
    /// The number of the first function that a process declares.
    pub const FIRST_CUSTOM: u16 = 1024;

    /// The function with this name in the table.
    pub const fn find(name: &[u8]) -> Option<Self> {
        let mut number = 0;
        while number < NAMES.len() {
            let known = NAMES[number].as_bytes();
            let mut same = 0;
            while same < known.len() && same < name.len() && known[same] == name[same] {
                same += 1;
            }
            if same == known.len() && same == name.len() {
                return Some(Self(number as u16));
            }
            number += 1;
        }
        None
    }

    /// As [`Self::find`], for constants: a name that is not in the table stops the build.
    pub const fn named(name: &str) -> Self {
        Self::find(name.as_bytes()).expect("add the function to the table")
    }

    /// Its name, unless a process declared it.
    pub fn name(self) -> Option<&'static str> {
        NAMES.get(usize::from(self.0)).copied()
    }

    /// The rows of the table.
    pub fn built_in() -> impl Iterator<Item = (Self, &'static str)> {
        NAMES.iter().zip(0..).map(|(&name, number)| (Self(number), name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_one_number() {
        for (function, name) in Function::built_in() {
            assert_eq!(Function::find(name.as_bytes()), Some(function), "{name}");
        }
        assert_eq!(Function::find(b"mallo"), None);
    }
}
