//! What the environment asks of the agent.

use core::ffi::c_char;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use preload::c_library;
use preload::object::Object;
use resource::env::LinkedAllocator;
use resource::{Gap, Gaps, Level, Module, Modules, env};

use crate::base::strings::{Strings, base_name, bytes, members, parse_number, preloads, variable};

unsafe extern "C" {
    static environ: Strings;
}

static OFFERED: AtomicPtr<*const c_char> = AtomicPtr::new(null_mut());
/// The agent came through `LD_PRELOAD` or an attach, and not through `/etc/ld.so.preload` or by linking.
static NEEDS_VARIABLE: AtomicBool = AtomicBool::new(false);
static IS_OFF: AtomicBool = AtomicBool::new(false);

/// Whether `RTRACE_OFF` was set, which may be for a seccomp filter that the agent cannot read.
pub fn is_off() -> bool {
    IS_OFF.load(Relaxed)
}

/// How a program is to be counted.
pub struct Settings<'a> {
    pub directory: &'a [u8],
    /// `RTRACE_KEEP` is set.
    pub keep: bool,
    pub environment: Strings,
    pub level: Level,
    pub modules: Modules,
    pub session: u64,
    pub sample_bytes: Option<u64>,
    pub linked_allocator: LinkedAllocator,
    pub reads_python_frames: bool,
    pub recorder: Option<&'a [u8]>,
    pub command: &'a [u8],
    pub program: &'a [u8],
    pub gaps: Gaps,
}

impl Settings<'_> {
    /// Reads the settings. `None` means not to count at all.
    ///
    /// # Safety
    /// The program must not change its environment or its arguments while the result is in use.
    pub unsafe fn read() -> Option<Self> {
        // SAFETY: `getauxval` has no preconditions, and the rest is the caller's promise.
        unsafe { Self::read_from(environment(), libc::getauxval(libc::AT_SECURE) == 0) }
    }

    /// # Safety
    /// Neither `environment` nor the program's arguments may change while the result is in use.
    #[inline(never)]
    pub unsafe fn read_from(environment: Strings, trusted: bool) -> Option<Self> {
        let get = |name: &str| {
            // SAFETY: the environment stays as it is.
            unsafe { variable(environment, name.as_bytes()) }.filter(|v| trusted && !v.is_empty())
        };
        if get(env::OFF).is_some() {
            IS_OFF.store(true, Relaxed);
            return None;
        }
        // SAFETY: the environment is valid.
        NEEDS_VARIABLE
            .store(unsafe { preloads_agent(environment) } || Object::is_own_attached(), Relaxed);

        let level =
            get(env::LEVEL).map(|name| Level::from_name(name).filter(|&l| l < Level::Trace));
        let modules = get(env::MODULES).map(parse_modules);
        let session = get(env::SESSION).map(parse_number);
        let in_range = |bytes: &u64| (1..=env::MAX_SAMPLE_BYTES).contains(bytes);
        let sample_bytes = get(env::SAMPLE_BYTES).map(|text| parse_number(text).filter(in_range));
        let linked_allocator = get(env::LINKED_ALLOCATOR).map(LinkedAllocator::from_name);
        let python_frames = get(env::PYTHON_FRAMES).unwrap_or(b"on");
        let bad = sample_bytes == Some(None)
            || ![&b"on"[..], b"off"].contains(&python_frames)
            || linked_allocator == Some(None)
            || level == Some(None)
            || modules == Some(None)
            || session == Some(None);
        // SAFETY: the environment is valid.
        let replaced =
            unsafe { preloads(environment) }.map(base_name).filter_map(Module::replaced_by);
        // SAFETY: the arguments stay as they are while the result is in use.
        let command = unsafe { command() };
        Some(Self {
            directory: get(env::DIR).unwrap_or(env::DEFAULT_DIR.as_bytes()),
            keep: get(env::KEEP).is_some(),
            environment,
            level: level.flatten().unwrap_or(Level::DEFAULT),
            modules: replaced.fold(modules.flatten().unwrap_or(Modules::DEFAULT), Modules::without),
            session: session.flatten().unwrap_or(0),
            sample_bytes: sample_bytes.flatten(),
            linked_allocator: linked_allocator.flatten().unwrap_or(LinkedAllocator::Warn),
            reads_python_frames: python_frames != b"off",
            recorder: get(env::RECORDER),
            command,
            program: get(env::NAME).unwrap_or(command),
            gaps: if bad { Gaps(0).with(Gap::BadSetting) } else { Gaps(0) },
        })
    }
}

/// A separate module counts only if its library is loaded, and then says so itself.
fn parse_modules(list: &[u8]) -> Option<Modules> {
    let named =
        Modules::words(list).try_fold(0, |all, word| Some(all | Modules::from_word(word)?.0))?;
    Some(Modules(named & Modules::IN_AGENT.0))
}

/// Gives the environment, for the time before libc has set `environ`.
///
/// # Safety
/// `environment` must be the one that the loader passes to a constructor.
pub unsafe fn offer_environment(environment: Strings) {
    OFFERED.store(environment.cast_mut(), Relaxed);
}

/// What `environ` holds now.
pub fn current_environment() -> Strings {
    // SAFETY: libc's variable is read as the exec functions read it.
    unsafe { environ }
}

/// # Safety
/// No other thread may be changing the environment.
pub unsafe fn has_variable(name: &[u8]) -> bool {
    // SAFETY: the list and its strings stay as they are during the search.
    unsafe { variable(environment(), name) }.is_some()
}

fn environment() -> Strings {
    let argc = c_library::initial_stack_pointer();
    // SAFETY: the stack that the kernel made has argc, the arguments, a null, the environment.
    let first = unsafe { argc.add(*argc + 2).cast() };
    let known = [current_environment(), OFFERED.load(Relaxed).cast_const()];
    known.into_iter().find(|list| !list.is_null()).unwrap_or(first)
}

/// The base name of the executed file, as the kernel takes `comm` from it but not cut short.
///
/// # Safety
/// The program must not overwrite its arguments during `'a`.
unsafe fn command<'a>() -> &'a [u8] {
    // SAFETY: the kernel put the string on the first stack.
    let file = unsafe { bytes(libc::getauxval(libc::AT_EXECFN) as *const c_char) };
    // SAFETY: `arguments` has this function's condition.
    let argument = unsafe { arguments() }.next().unwrap_or_default();
    let indirect = file.starts_with(b"/proc/") || file.starts_with(b"/dev/fd/");
    base_name(if indirect && !argument.is_empty() { argument } else { file })
}

/// The words of the command line.
///
/// # Safety
/// The program must not overwrite its arguments during `'a`, as many do once they run.
pub unsafe fn arguments<'a>() -> impl Iterator<Item = &'a [u8]> {
    // SAFETY: the kernel put the list after argc on the first stack.
    unsafe { members(c_library::initial_stack_pointer().add(1).cast()).map(|word| bytes(word)) }
}

/// # Safety
/// `environment` must be valid.
unsafe fn preloads_agent(environment: Strings) -> bool {
    let own = Object::own().map(|own| base_name(own.path().to_bytes()));
    // SAFETY: the environment is valid during this call.
    unsafe { preloads(environment) }.any(|path| Some(base_name(path)) == own)
}

/// Whether a program that is started with `environment` will be asked to load the agent.
///
/// # Safety
/// `environment` must be valid.
pub unsafe fn passes_agent_on(environment: Strings) -> bool {
    // SAFETY: the environment is valid during this call.
    !NEEDS_VARIABLE.load(Relaxed) || unsafe { preloads_agent(environment) }
}
