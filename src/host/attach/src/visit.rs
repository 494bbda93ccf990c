//! What a borrowed thread does: it takes the loader's lock, loads the agent, and gives it an order.

use std::ffi::OsString;
use std::io::{self, Write};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ledger::attach::{ATTACH, ENTRY, MAX_COPIES, Outcome, Request};
use resource::{Amount, env};

use crate::borrowed::{Borrowed, function};
use crate::confinement::Confinement;
use crate::memory::bytes_of;
use crate::objects::{self, Object, Role};
use crate::safe_point::Stopped;
use crate::target::Target;
use crate::{Refusal, glibc};

/// How long the thread waits for the loader's lock. Its holder may be waiting for this very thread.
const LOCK_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_VARIABLE_BYTES: usize = 4096;
/// The functions whose addresses programs keep in their own structures, to release things with.
const COPIED: [&str; 6] = ["malloc", "calloc", "realloc", "free", "close", "fclose"];

/// All that the agent is told. It is found out before any thread is stopped.
pub struct Order {
    order: u64,
    /// Each as `NAME=VALUE`, with its zero.
    variables: Vec<Vec<u8>>,
    heap: Amount,
    copies: Vec<u64>,
    /// The agent's file, if the target sees that.
    path: Option<PathBuf>,
}

impl Order {
    pub fn prepare(
        target: &Target,
        order: u64,
        variables: &[(&str, OsString)],
    ) -> Result<Self, Refusal> {
        let entry = |(name, value): &(&str, OsString)| {
            [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()
        };
        let variables: Vec<_> = variables.iter().map(entry).collect();
        if variables.iter().any(|it| it.len() > MAX_VARIABLE_BYTES) {
            return Err(Refusal::TooLong);
        }
        let with = |role| target.objects.iter().filter(move |it| it.role == role);
        let is_glibc = with(Role::Allocator).next().is_none();
        let heap =
            if order == ATTACH { heap::estimate(target.live, is_glibc) } else { Amount::ZERO };
        // After an attach these symbols give the wrappers, which a detach is to find.
        let definers = with(Role::Libc).chain(with(Role::Allocator));
        let values =
            definers.flat_map(|it| COPIED.iter().filter_map(|name| it.loaded.address_of(name)));
        let is_outside = |place| target.object_at(place).is_none();
        let copies =
            heap::places_of(target.live, &Vec::from_iter(values), is_outside).unwrap_or_default();
        Ok(Self { order, variables, heap, copies, path: target.visible_agent() })
    }

    fn put(&self, thread: &mut Borrowed) -> io::Result<u64> {
        let variables = self.variables.iter().map(|it| thread.put(it)).chain([Ok(0)]);
        let variables = variables.collect::<io::Result<Vec<_>>>()?;
        let Request { outcome, order, environment, heap_count, heap_bytes, copies, copy_count } =
            Request {
                outcome: 0,
                order: self.order,
                environment: thread.put(&bytes_of(&variables))?,
                heap_count: self.heap.count,
                heap_bytes: self.heap.bytes,
                copies: thread.put(&bytes_of(&self.copies[..self.copies.len().min(MAX_COPIES)]))?,
                copy_count: self.copies.len() as u64,
            };
        thread.put(&bytes_of(&[
            outcome,
            order,
            environment,
            heap_count,
            heap_bytes,
            copies,
            copy_count,
        ]))
    }
}

/// `None` if the loader was busy, and nothing was done.
pub fn run(
    target: &Target,
    thread: Stopped,
    confinement: Confinement,
    order: &Order,
) -> Result<Option<Outcome>, Refusal> {
    let mut thread = Borrowed::new(target, thread, confinement.may_signal)?;
    if !lock_loader(target, &mut thread)? {
        return Ok(None);
    }
    // Another attach may have loaded it since the target was examined.
    let entry = match entry_in(target, &thread)? {
        Some(entry) => entry,
        None => {
            load(target, &mut thread, confinement, order)?;
            entry_in(target, &thread)?.ok_or(Refusal::Load("it has no entry".into()))?
        }
    };
    let Some(entry) = entry else { return Ok(Some(Outcome::Preloaded)) };
    let request = order.put(&mut thread)?;
    thread.long_call(function(entry, &[request]))?;
    let outcome = target.memory.word(request + offset_of!(Request, outcome) as u64);
    outcome
        .and_then(Outcome::from_number)
        .map(Some)
        .ok_or(Refusal::Load("it does not know the order".into()))
}

/// While the thread holds that, no library comes or goes. Unlocking a mutex that it has not got only fails.
fn lock_loader(target: &Target, thread: &mut Borrowed) -> io::Result<bool> {
    let libc = &target.libc;
    let end =
        (SystemTime::now() + LOCK_TIMEOUT).duration_since(UNIX_EPOCH).map_err(io::Error::other)?;
    let end = thread.put(&bytes_of(&[end.as_secs(), end.subsec_nanos().into()]))?;
    thread.undo_later(function(libc.unlock, &[libc.loaders_lock]))?;
    thread.call(function(libc.timed_lock, &[libc.loaders_lock, end]))?;
    Ok(libc.loaders_user(&target.memory) == Some(thread.id()))
}

/// If an agent is loaded, its entry. One from before attaches has none.
fn entry_in(target: &Target, thread: &Borrowed) -> io::Result<Option<Option<u64>>> {
    let maps = thread.host_id().maps()?;
    let agent = objects::starts(&maps).find(|it| launch::is_agent(it));
    Ok(agent
        .and_then(|it| Object::at(it, &target.memory, false))
        .map(|it| it.loaded.address_of(ENTRY)))
}

/// Loads the agent from its file, or else from a copy in memory.
fn load(
    target: &Target,
    thread: &mut Borrowed,
    confinement: Confinement,
    order: &Order,
) -> Result<(), Refusal> {
    // `dlopen` would drop an error that the program has yet to ask for.
    thread.preserve(target.libc.last_error, size_of::<u64>())?;
    target.memory.write(thread.variable(target.libc.last_error), &bytes_of(&[0]))?;
    let mut result = Err(Refusal::NoWay);
    if let Some(path) = &order.path {
        result = open(target, thread, path.as_os_str().as_bytes());
    }
    if matches!(result, Err(Refusal::NoWay | Refusal::Load(_)))
        && confinement.may_make_memfd
        && target.has_proc()
    {
        let descriptor =
            make_memfd(thread).map_err(|error| Refusal::Load(format!("memfd_create: {error}")))?;
        thread.undo_later(thread.system(libc::SYS_close, &[descriptor]))?;
        thread.host_id().reopen_descriptor(descriptor)?.write_all(launch::agent_bytes())?;
        result = open(target, thread, format!("/proc/thread-self/fd/{descriptor}").as_bytes());
        thread.undo()?;
    }
    result
}

fn make_memfd(thread: &mut Borrowed) -> io::Result<u64> {
    let name = thread.put(&[launch::AGENT.as_bytes(), b"\0"].concat())?;
    let mut make = |flags: u32| thread.system_call(libc::SYS_memfd_create, &[name, flags.into()]);
    // Before Linux 6.3 the second flag is unknown, and needless.
    make(libc::MFD_CLOEXEC | libc::MFD_EXEC).or_else(|_| make(libc::MFD_CLOEXEC))
}

fn open(target: &Target, thread: &mut Borrowed, path: &[u8]) -> Result<(), Refusal> {
    let (libc, memory) = (&target.libc, &target.memory);
    let path = thread.put(&[env::ATTACHED_PATH.as_bytes(), path, b"\0"].concat())?;
    thread.long_call(function(libc.dlopen, &[path, libc::RTLD_NOW as u64]))?;
    let Some(record @ 1..) = memory.word(thread.variable(libc.last_error)) else { return Ok(()) };
    let cause = text::escape(&glibc::error_text(record, memory));
    // The second call frees what the first has given.
    (0..2).try_for_each(|_| thread.call(function(libc.dlerror, &[])))?;
    Err(Refusal::Load(cause))
}
