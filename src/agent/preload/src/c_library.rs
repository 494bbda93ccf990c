//! All that preloaded libraries know of glibc beyond POSIX and ELF, and the choice between that and
//! [`musl`]. One build loads under both, so what only one of them defines is a weak reference.

use core::ffi::{c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize, Ordering::Relaxed};

#[cfg(not(target_env = "gnu"))]
compile_error!("the libraries that rtrace preloads are built against glibc");

use crate::{arch, musl, weak_address};

pub use musl::is_in_use as is_musl;

/// A function that no object but glibc defines.
pub const MARKER_OF_GLIBC: &str = "gnu_get_libc_version";
/// glibc's own `clock_gettime`, under a name that libfaketime does not wrap.
pub const CLOCK_GETTIME: &str = "__clock_gettime";
/// One of glibc's second names for `malloc` and its kin.
pub const MALLOC_ALIAS: &str = "__libc_malloc";

/// Calls the macro `$then` with glibc's second names for `malloc`, `calloc`, `memalign`, `valloc`,
/// `pvalloc`, `realloc` and `free`.
#[macro_export]
macro_rules! with_heap_aliases {
    ($then:ident) => {
        $then!(__libc_malloc __libc_calloc __libc_memalign __libc_valloc __libc_pvalloc __libc_realloc __libc_free);
    };
}
pub use with_heap_aliases;

/// `pthread_setspecific` allocates for a key with this number or a higher one.
pub const FIRST_ALLOCATING_KEY: u32 = 32;

/// The symbol version since which `posix_spawn` and `posix_spawnp` no longer hand a script
/// without `#!` to the shell.
pub const POSIX_SPAWN_VERSION: &[u8] = b"GLIBC_2.15";
/// The symbol version since which `fmemopen` has no binary mode, and seeks from another end.
pub const FMEMOPEN_VERSION: &[u8] = b"GLIBC_2.22";
/// The version since which `quick_exit` runs no destructors of thread-local objects.
pub const QUICK_EXIT_VERSION: &[u8] = b"GLIBC_2.24";

/// The loader's `void (size_t *size, size_t *alignment)`, whose size is that of a thread's static
/// TLS and control block together.
pub const STATIC_TLS_INFO: &[u8] = b"_dl_get_tls_static_info";
/// The size of the control block, as 32 bits that libc keeps for debuggers.
pub const CONTROL_BLOCK_SIZE: &[u8] = b"_thread_db_sizeof_pthread";

/// The public start of `struct link_map`.
#[repr(C)]
pub(crate) struct LinkMap {
    pub bias: usize,
    pub name: *const c_char,
    pub dynamic: *const c_void,
    pub next: *mut LinkMap,
}

/// Three fields that follow one another in the private part of glibc's `struct link_map`.
#[repr(C)]
struct ProgramHeaders {
    first: *const libc::Elf64_Phdr,
    entry: u64,
    count: u16,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Debug {
    version: i32,
    first: *mut LinkMap,
    breakpoint: usize,
    /// 0 unless objects are being added to the list or taken out.
    state: AtomicI32,
}

type ForkHandler = Option<extern "C" fn()>;

type Handler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, owner: *mut c_void) -> c_int;
}

/// A symbol that only the C library that is in use defines.
pub fn marker() -> &'static str {
    if is_musl() { musl::MARKER } else { MARKER_OF_GLIBC }
}

fn debug() -> *const Debug {
    (if is_musl() { musl::debug() } else { weak_address!(_r_debug) }) as *const Debug
}

/// The head of the loader's list of objects, which is the program.
pub(crate) fn first_link_map() -> *mut LinkMap {
    // SAFETY: the loader fills the struct in before any other code runs.
    unsafe { (*debug()).first }
}

/// Whether the loader is adding objects to its list or taking some out.
pub fn is_list_changing() -> bool {
    // SAFETY: the struct is the loader's, and lasts for good.
    unsafe { &(*debug()).state }.load(Relaxed) != 0
}

/// The program headers that an entry of the loader's list has, and their number.
///
/// # Safety
/// The entry must be the loader's.
pub(crate) unsafe fn program_headers(
    map: *const LinkMap,
) -> Option<(*const libc::Elf64_Phdr, usize)> {
    // SAFETY: every entry has these fields at the same offset.
    unsafe {
        if is_musl() {
            return Some(musl::program_headers(map.cast()));
        }
        let ProgramHeaders { first, count, .. } =
            map.byte_add(program_headers_offset()?).cast::<ProgramHeaders>().read();
        Some((first, count.into()))
    }
}

/// The address of the head of the loader's list, for a reader outside the process.
pub fn list_of_objects() -> usize {
    first_link_map().addr()
}

/// Where in a `struct link_map` of glibc's the address of the program headers lies.
///
/// That differs from release to release, and no function gives them without taking the loader's
/// lock or erasing a pending `dlerror`. So the program's own entry is searched for what the kernel
/// has said of the program.
pub fn program_headers_offset() -> Option<usize> {
    /// The struct has been longer than this in every release.
    const SEARCHED_BYTES: usize = 1024;
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    let search = || {
        // SAFETY: the kernel always passes these values.
        let expected = [libc::AT_PHDR, libc::AT_ENTRY, libc::AT_PHNUM]
            .map(|key| unsafe { libc::getauxval(key) });
        let words = size_of::<LinkMap>() / 8..(SEARCHED_BYTES - size_of::<ProgramHeaders>()) / 8;
        words.map(|word| 8 * word).find(|&offset| {
            // SAFETY: the bytes lie within the program's entry, which is never freed.
            let found =
                unsafe { first_link_map().byte_add(offset).cast::<ProgramHeaders>().read() };
            [found.first as u64, found.entry, found.count.into()] == expected
        })
    };
    let known = Some(FOUND.load(Relaxed)).filter(|&offset| offset != 0);
    known.or_else(|| (!is_musl()).then(search)?.inspect(|&offset| FOUND.store(offset, Relaxed)))
}

/// The calling thread's `errno`.
#[inline]
pub fn errno() -> i32 {
    // SAFETY: libc gives the address of this thread's own `errno`.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(errno: i32) {
    // SAFETY: libc gives the address of this thread's own `errno`.
    unsafe { *libc::__errno_location() = errno }
}

/// The stack pointer that the process began with. It points to `argc`, which is followed by the
/// arguments, a null and the environment.
#[inline]
pub fn initial_stack_pointer() -> *const usize {
    match weak_address!(__libc_stack_end) {
        0 => musl::initial_stack_pointer(),
        // SAFETY: the loader sets this variable before any other code runs.
        variable => unsafe { *(variable as *const *const usize) },
    }
}

/// A word of the calling thread's control block that is the same in all of the library's threads,
/// and that no program changes.
#[inline(always)]
pub fn mark_of_threads() -> usize {
    arch::control_word(if is_musl() { arch::STACK_GUARD } else { arch::POINTER_GUARD })
}

/// The stack pointer that `longjmp` will restore.
///
/// # Safety
/// `buffer` must be the address of a `jmp_buf`.
pub unsafe fn jump_target(buffer: usize) -> usize {
    // SAFETY: the contracts are the same.
    let stored = unsafe { arch::stack_pointer_in(buffer) };
    if is_musl() { stored } else { arch::unmangle(stored) }
}

/// An address in the top page of the stack of a thread other than the main one. Both libraries put
/// the thread's control block there, as a rule even in a stack that the program provides.
#[inline]
pub fn thread_stack_top(thread_pointer: usize) -> usize {
    thread_pointer
}

/// The `pthread_t` of a thread, which is the address of its control block.
#[inline]
pub fn handle_of(thread_pointer: usize) -> libc::pthread_t {
    thread_pointer as libc::pthread_t
}

/// The child behind a stream of `popen`'s. In glibc its pid follows the `FILE` and that one's table of
/// functions, and no call gives it.
///
/// # Safety
/// `stream` must have come from `popen`, and be open.
pub unsafe fn child_of_popen(stream: *mut libc::FILE) -> libc::pid_t {
    const SIZE_OF_FILE: usize = 216;
    let offset = if is_musl() { musl::CHILD_OF_STREAM } else { SIZE_OF_FILE + size_of::<usize>() };
    // SAFETY: glibc allocates the stream as the first field of a larger struct, and musl's has it.
    unsafe { stream.byte_add(offset).cast::<libc::pid_t>().read() }
}

/// Whether the process is known never to have started a second thread. musl does not tell.
#[inline]
pub fn is_single_threaded() -> bool {
    // SAFETY: the address is 0, or that of glibc's variable.
    unsafe { (weak_address!(__libc_single_threaded) as *const AtomicU8).as_ref() }
        .is_some_and(|it| it.load(Relaxed) != 0)
}

/// Has `fork` call `handler` in the child. `exit` would remove a handler from `pthread_atfork`
/// along with its library's destructors, so this one is registered with no owning library.
///
/// # Safety
/// The handler's library must never be unloaded.
pub unsafe fn on_fork_in_child(handler: extern "C" fn()) {
    type Register = extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut c_void) -> c_int;
    let address =
        if is_musl() { weak_address!(pthread_atfork) } else { weak_address!(__register_atfork) };
    // SAFETY: 0 is `None`. musl's function lacks only the last parameter, and any may be null.
    let register = unsafe { core::mem::transmute::<usize, Option<Register>>(address) };
    register.inspect(|register| _ = register(None, None, Some(handler), null_mut()));
}

/// From a destructor, registers an `atexit` handler. glibc runs it after `_dl_fini`, so after
/// every destructor, and reuses `_dl_fini`'s slot, so it does not allocate. musl would never run
/// it, but runs the destructors of preloaded libraries last.
///
/// # Safety
/// The handler's library must never be unloaded.
pub unsafe fn after_destructors(handler: extern "C" fn(*mut c_void)) {
    // SAFETY: the handler stays loaded. With no owning library, no destructor runs it early.
    unsafe { __cxa_atexit(handler, null_mut(), null_mut()) };
}

/// Registers a handler for `quick_exit`. The first takes no memory, and runs last.
///
/// # Safety
/// The handler's library must never be unloaded.
pub unsafe fn at_quick_exit(handler: extern "C" fn(*mut c_void)) {
    type Register = extern "C" fn(Handler, *mut c_void) -> c_int;
    let address =
        if is_musl() { weak_address!(at_quick_exit) } else { weak_address!(__cxa_at_quick_exit) };
    // SAFETY: 0 is `None`. musl's function lacks only the last parameter, which may be null.
    let register = unsafe { core::mem::transmute::<usize, Option<Register>>(address) };
    register.inspect(|register| _ = register(handler, null_mut()));
}

/// Where in a thread's control block its result will be kept for whoever joins it. In glibc that
/// is two words before its start function and argument, which are searched for.
///
/// # Safety
/// `thread_pointer` must be that of the calling thread, which `pthread_create` has just started.
pub unsafe fn thread_result_offset(thread_pointer: usize, start: [usize; 2]) -> Option<usize> {
    /// The block has been longer than this in every release.
    const SEARCHED_BYTES: usize = 2048;
    // SAFETY: the words lie within the block. Other threads may write some, so the reads are atomic.
    let word =
        |at: usize| unsafe { AtomicUsize::from_ptr((thread_pointer + at) as *mut _) }.load(Relaxed);
    if is_musl() {
        return musl::thread_result_offset(word, (&raw const start).addr());
    }
    (0..SEARCHED_BYTES / 8 - 4)
        .map(|index| 8 * index)
        .find(|at| word(at + 16) == start[0] && word(at + 24) == start[1])
}

/// Whether a heap block is a mapping of its own, which is zeroed when it is made or grows.
///
/// # Safety
/// `block` must be one that glibc's `free` may be given, and not null.
pub unsafe fn is_mapped_chunk(block: *mut c_void) -> bool {
    // SAFETY: every such block has a header.
    unsafe { AtomicUsize::from_ptr(block.cast::<usize>().sub(1)) }.load(Relaxed) & 2 != 0
}

/// The usable size of a heap block, from its chunk's header. From glibc 2.43 on, that of a
/// [mapped](is_mapped_chunk) one is a word more.
///
/// The word before a block holds the chunk's size and three flags. The block may also use the
/// first word of the next chunk, unless the chunk was mapped by itself (flag 2).
///
/// # Safety
/// `block` must be one that glibc's `free` may be given, and not null.
#[inline(always)]
pub unsafe fn size_in_chunk_header(block: *mut c_void) -> usize {
    // SAFETY: every such block has a header. Another thread may flip a flag, which is masked out.
    let header = unsafe { AtomicUsize::from_ptr(block.cast::<usize>().sub(1)) }.load(Relaxed);
    (header & !7).wrapping_sub(8 + ((header & 2) << 2))
}

/// `struct dl_find_object`.
#[repr(C)]
struct FindObjectResult {
    flags: u64,
    start: u64,
    end: u64,
    link_map: *const c_void,
    rest: [u64; 8],
}

/// `_dl_find_object`, which finds the object that holds an address without the loader's lock.
/// glibc has had it since 2.35, so it is looked up by name and not imported.
#[derive(Clone, Copy)]
pub struct FindObject(unsafe extern "C" fn(u64, *mut FindObjectResult) -> c_int);

impl FindObject {
    pub const NAME: &[u8] = b"_dl_find_object";

    /// # Safety
    /// `address` must be that of the function called [`Self::NAME`].
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: the field's type is that function's prototype.
        unsafe { core::mem::transmute::<usize, Self>(address) }
    }

    /// The start of the mapping that holds `address`, and the `link_map` of its object.
    pub fn find(self, address: u64) -> Option<(u64, *const c_void)> {
        let mut result = MaybeUninit::<FindObjectResult>::uninit();
        let result = result.as_mut_ptr();
        // SAFETY: the call only writes the result, and on success has filled in these two fields.
        unsafe { ((self.0)(address, result) == 0).then(|| ((*result).start, (*result).link_map)) }
    }
}
