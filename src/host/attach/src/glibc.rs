//! What is assumed of glibc, from 2.34 on.

use bstr::ByteSlice;
use symbols::Loaded;

use crate::arch;
use crate::memory::{Memory, words_of};

/// Where a `pthread_mutex_t` has the id of its owner.
const OWNER: u64 = 8;
/// Where the record of a failed `dlopen` has its text.
const ERROR_TEXT: u64 = 24;
const MAX_CODE_BYTES: u64 = 16 << 20;
const MAX_LOADERS_BYTES: u64 = 64 << 10;
/// The frames that lie outside a thread's start function, and those between `_start` and `main`.
pub const OUTER_FRAMES: usize = 2;
/// `setuid` waits for every thread to take this signal, under a lock that `dlopen` needs.
pub const SETXID_SIGNAL: i32 = 33;

/// Addresses in the target.
pub struct Libc {
    /// Code that makes a system call and returns.
    pub system_call: u64,
    /// The code to which signal handlers return.
    pub signal_return: u64,
    pub dlopen: u64,
    pub dlerror: u64,
    /// It copies memory, and unlike `memcpy` is a plain function.
    pub swab: u64,
    pub timed_lock: u64,
    pub unlock: u64,
    /// The recursive mutex that `dlopen` and `dlclose` hold throughout.
    pub loaders_lock: u64,
    /// From a thread pointer to `errno`, and to the pointer that `dlerror` goes by.
    pub errno: u64,
    pub last_error: u64,
}

impl Libc {
    pub fn find(libc: &Loaded, loader: &Loaded, memory: &Memory) -> Option<Self> {
        let read = |address, length| memory.read(address, length);
        let is_code =
            |it: &&symbols::ProgramHeader| it.kind == libc::PT_LOAD && it.flags & libc::PF_X != 0;
        let segment = libc.segments.iter().find(is_code)?;
        let start = segment.span(libc.bias).start;
        let code = read(start, segment.file_size.min(MAX_CODE_BYTES) as usize)?;
        let find = |bytes: &[u8]| Some(start + code.find(bytes)? as u64);
        // The loader has written the place of one of libc's thread-local variables here.
        let (word, offset) = libc.own_relocation(arch::TLS_OFFSET_RELOCATION, read)?;
        let storage = memory.word(word)?.wrapping_sub(offset.cast_unsigned());
        let variable = |name| Some(storage.wrapping_add(libc.definition(name)?.0));
        Some(Self {
            system_call: find(arch::SYSTEM_CALL)?,
            signal_return: arch::SIGNAL_RETURNS.into_iter().find_map(find)?,
            dlopen: libc.address_of("dlopen")?,
            dlerror: libc.address_of("dlerror")?,
            swab: libc.address_of("swab")?,
            timed_lock: libc.address_of("pthread_mutex_timedlock")?,
            unlock: libc.address_of("pthread_mutex_unlock")?,
            loaders_lock: loaders_lock(loader, memory)?,
            errno: variable("errno")?,
            last_error: variable("__libc_dlerror_result")?,
        })
    }

    /// The thread that holds the loader's lock, by its id in its own namespace, or 0.
    pub fn loaders_user(&self, memory: &Memory) -> Option<u32> {
        memory.word(self.loaders_lock + OWNER).map(|word| word as u32)
    }
}

/// No symbol leads to it. It is the first of the only recursive mutexes that lie side by side in the
/// loader's state. Each has five words, of which the third is its kind, and the last two are unused.
fn loaders_lock(loader: &Loaded, memory: &Memory) -> Option<u64> {
    let (start, length) =
        (loader.address_of("_rtld_global")?, loader.definition("_rtld_global")?.1);
    let words = words_of(&memory.read(start, length.min(MAX_LOADERS_BYTES) as usize)?);
    let is_recursive = |mutex: &[u64]| mutex[2..] == [libc::PTHREAD_MUTEX_RECURSIVE as u64, 0, 0];
    let index = words.windows(10).position(|pair| pair.chunks(5).all(is_recursive))?;
    Some(start + (index * size_of::<u64>()) as u64)
}

/// Why a `dlopen` has failed, given its record.
pub fn error_text(record: u64, memory: &Memory) -> Vec<u8> {
    let text = record.checked_add(ERROR_TEXT).and_then(|at| memory.word(at));
    let text = text.map(|text| memory.text(text)).filter(|text| !text.is_empty());
    text.unwrap_or_else(|| b"out of memory".into())
}
