//! Making a ledger's file.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::layout::{LedgerMemory, MAGIC, NEAR_RESOURCES, Origin, VERSION, far_modules};
use ledger::rings::Pool;
use ledger::{killed, name};
use preload::page;
use resource::Resource;

use super::{current, directory, reserve, room};
use crate::base::strings::c_string;
use crate::base::sys::{self, Fd};

/// The page whose mapping holds the `flock`, or 0.
static LOCK_PAGE: AtomicUsize = AtomicUsize::new(0);

/// The length of the file without a pool.
pub fn length() -> usize {
    page::round_up(size_of::<LedgerMemory>())
}

/// A ledger that no reader sees yet.
pub struct Draft {
    address: usize,
    /// Absent if no file could be made. The counts then go to private memory, where only the
    /// probes tell of them, and children try again.
    directory: Option<Fd>,
}

impl Draft {
    /// With `recorded`, the file has room for a pool. It may be mapped `over` a parent's ledger at
    /// once, which is cheaper than moving it there. That then reads as this one, or as zeroes.
    ///
    /// # Safety
    /// `over` must be a result of [`Self::publish`].
    pub unsafe fn new(
        origin: Origin,
        recorded: bool,
        over: Option<&'static LedgerMemory>,
    ) -> Option<Self> {
        let id = sys::random().max(1);
        let in_file = directory::open().and_then(|directory| {
            room::for_ledger()?;
            // SAFETY: that is the caller's promise.
            let address = unsafe { create(&directory, &name::draft(id), recorded, over) }?;
            Ok(Self { address, directory: Some(directory) })
        });
        let private =
            |_| sys::map_private(length()).map(|address| Self { address, directory: None });
        let draft = in_file.inspect_err(|_| room::unlimited()).or_else(private).ok()?;
        let identity = &draft.file().header.identity;
        identity.magic.set(MAGIC);
        identity.version.set(VERSION);
        identity.length.set(length() as u64);
        identity.resources.set(Resource::BUILT_IN as u64);
        identity.id.set(id);
        identity.pid.set(sys::pid().unwrap_or(0));
        identity.ppid.set(sys::parent_pid());
        identity.origin.set(origin as u64);
        identity.began.set(sys::now(libc::CLOCK_MONOTONIC));
        draft.file().header.status.state.set(killed::RUNNING);
        Some(draft)
    }

    pub fn has_file(&self) -> bool {
        self.directory.is_some()
    }

    /// The descriptor that the draft keeps open until it is published.
    pub fn descriptor(&self) -> Option<i32> {
        self.directory.as_ref().map(Fd::number)
    }

    pub fn file(&self) -> &LedgerMemory {
        // SAFETY: the mapping is as large as a `LedgerMemory`, for which all zeroes is valid.
        unsafe { &*(self.address as *const LedgerMemory) }
    }

    /// Gives up one that has no file.
    pub fn discard(self) {
        // SAFETY: with no file the mapping is a private one of its own, and this has the last use of it.
        (!self.has_file()).then(|| unsafe { sys::unmap(self.address, length()) });
    }

    /// Shows the ledger to readers. In a child it replaces the parent's at the same address, so
    /// that every pointer into the ledger stays valid.
    ///
    /// # Safety
    /// `parent` must be the result of an earlier call.
    pub unsafe fn publish(
        self,
        parent: Option<&'static LedgerMemory>,
    ) -> Option<&'static LedgerMemory> {
        let id = self.file().header.identity.id.get();
        if let Some(directory) = &self.directory {
            let _ = directory.rename(c_string(&name::draft(id)), c_string(&name::published(id)));
        }
        let Some(parent) = parent else {
            // SAFETY: the mapping is as large as a `LedgerMemory`, and is never removed.
            return Some(unsafe { &*(self.address as *const LedgerMemory) });
        };
        let place = (&raw const *parent).addr();
        if self.address != place {
            // SAFETY: both are mappings of a whole ledger, and nothing refers to the draft any more.
            unsafe { sys::move_mapping(self.address, place, length()) }.ok()?;
        }
        Some(parent)
    }
}

/// Creates, locks and maps a file, and leaves nothing behind if it cannot.
///
/// # Safety
/// `over` must be the mapping of a whole ledger.
unsafe fn create(
    directory: &Fd,
    name: &name::Name,
    recorded: bool,
    over: Option<&'static LedgerMemory>,
) -> sys::Result<usize> {
    let (name, over) = (c_string(name), over.map(|ledger| (&raw const *ledger).addr()));
    let file = directory.open(name, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL)?;
    let mapped = file.set_mode(0o600).and_then(|()| {
        if !recorded || file.set_length(length() + size_of::<Pool>()).is_err() {
            file.set_length(length())?;
        }
        let lock = lock_for_life(&directory.open(name, libc::O_RDWR)?)?;
        // SAFETY: each mapping is a ledger's or was made just now, and all zeroes is a valid ledger.
        let ready = unsafe {
            let mapped = over.map_or_else(
                || file.map(length(), sys::READ_WRITE),
                |it| file.map_over(it, length()),
            );
            let ready = mapped
                .and_then(|address| prepare(&*(address as *const LedgerMemory)).map(|()| address));
            ready.inspect_err(|_| {
                sys::unmap(lock, page::size());
                match over {
                    Some(address) => sys::zero_over(address, length()),
                    None => mapped.into_iter().for_each(|address| sys::unmap(address, length())),
                }
            })
        };
        ready.inspect(|_| LOCK_PAGE.store(lock, Relaxed))
    });
    mapped.inspect_err(|_| directory.unlink(name))
}

/// Gives a new file's totals their memory.
fn prepare(memory: &LedgerMemory) -> sys::Result<()> {
    // SAFETY: the advice changes no content. Dumping the mapping would fill its holes.
    let _ = unsafe { sys::advise((&raw const *memory).addr(), length(), libc::MADV_DONTDUMP) };
    reserve::all(core::slice::from_ref(&memory.header))
}

/// Gives their memory to the totals that lie outside the header, or turns their modules off.
pub fn prepare_far_totals(memory: &LedgerMemory) {
    let (modules, far) = (&memory.header.control.modules, far_modules().0);
    let totals = &memory.far_totals[..Resource::BUILT_IN - NEAR_RESOURCES];
    if modules.get() & far != 0 && reserve::all(totals).is_err() {
        modules.set(modules.get() & !far);
        memory.header.status.missed.add(1);
    }
}

/// Takes an `flock` that ends at exit, `SIGKILL` or exec. No descriptor stays open: a mapping keeps
/// the open file alive. A child that inherited that mapping would keep its parent looking alive, so
/// it is a separate one with `MADV_DONTFORK`. Children do need the ledger's own mapping, to copy
/// from and to report a failure in. Gives the address of the page.
fn lock_for_life(file: &Fd) -> sys::Result<usize> {
    file.try_lock(libc::LOCK_EX)?;
    let address = file.map(page::size(), libc::PROT_NONE)?;
    // SAFETY: the mapping was made just now, and is never accessed.
    unsafe {
        sys::advise(address, page::size(), libc::MADV_DONTFORK)
            .inspect_err(|_| sys::unmap(address, page::size()))?;
    }
    Ok(address)
}

/// In a forked child, gives up the parent's `flock` if `MADV_DONTFORK` was ignored.
pub fn drop_parents_lock() {
    let address = LOCK_PAGE.swap(0, Relaxed);
    if address != 0 && !current::is_wiped_on_fork() && sys::ignores_advice() {
        // SAFETY: the child has inherited the page, which is never accessed.
        unsafe { sys::unmap(address, page::size()) };
    }
}

/// Parts a ledger from its file, which keeps its last counts. Threads that are still counting then
/// write to private memory.
pub fn leave_file(ledger: &'static LedgerMemory) {
    // SAFETY: only `publish` gives such a reference, and all zeroes is a valid ledger.
    unsafe { sys::zero_over((&raw const *ledger).addr(), length()) };
    room::unlimited();
}

/// Gives up the `flock`, as an exit would.
pub fn drop_lock() {
    if let address @ 1.. = LOCK_PAGE.swap(0, Relaxed) {
        // SAFETY: the page is this process's, and is never accessed.
        unsafe { sys::unmap(address, page::size()) };
    }
}
