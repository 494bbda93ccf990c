//! Making a ledger's file.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::layout::{LedgerMemory, MAGIC, NEAR_RESOURCES, Origin, VERSION};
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
    /// With `recorded`, the file has room for a pool.
    pub fn new(origin: Origin, recorded: bool) -> Option<Self> {
        let id = sys::random().max(1);
        let in_file = directory::open().and_then(|directory| {
            room::for_ledger()?;
            let address = create(&directory, &name::draft(id), recorded)?;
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
        // SAFETY: both are mappings of a whole ledger, and nothing refers to the draft any more.
        unsafe { sys::move_mapping(self.address, (&raw const *parent).addr(), length()) }.ok()?;
        Some(parent)
    }
}

/// Creates, locks and maps a file, and leaves nothing behind if it cannot.
fn create(directory: &Fd, name: &name::Name, recorded: bool) -> sys::Result<usize> {
    let name = c_string(name);
    let file = directory.open(name, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL)?;
    let mapped = file.set_mode(0o600).and_then(|()| {
        if !recorded || file.set_length(length() + size_of::<Pool>()).is_err() {
            file.set_length(length())?;
        }
        let address = file.map(length(), sys::READ_WRITE)?;
        // SAFETY: the mapping is as large as a `LedgerMemory`, and this only takes an address in it.
        let memory = unsafe { &*(address as *const LedgerMemory) };
        let far_totals = &memory.far_totals[..Resource::BUILT_IN.saturating_sub(NEAR_RESOURCES)];
        let ready = reserve::all(core::slice::from_ref(&memory.header))
            .and_then(|()| reserve::all(far_totals))
            .and_then(|()| lock_for_life(&directory.open(name, libc::O_RDWR)?));
        // SAFETY: the mapping was made just now. Dumping it would fill its holes.
        unsafe {
            let _ = sys::advise(address, length(), libc::MADV_DONTDUMP);
            ready.map(|()| address).inspect_err(|_| sys::unmap(address, length()))
        }
    });
    mapped.inspect_err(|_| directory.unlink(name))
}

/// Takes an `flock` that ends at exit, `SIGKILL` or exec. No descriptor stays open: a mapping keeps
/// the open file alive. A child that inherited that mapping would keep its parent looking alive, so
/// it is a separate one with `MADV_DONTFORK`. Children do need the ledger's own mapping, to copy
/// from and to report a failure in.
fn lock_for_life(file: &Fd) -> sys::Result<()> {
    file.try_lock(libc::LOCK_EX)?;
    let address = file.map(page::size(), libc::PROT_NONE)?;
    // SAFETY: the mapping was made just now, and is never accessed.
    unsafe {
        sys::advise(address, page::size(), libc::MADV_DONTFORK)
            .inspect_err(|_| sys::unmap(address, page::size()))?;
    }
    LOCK_PAGE.store(address, Relaxed);
    Ok(())
}

/// In a forked child, gives up the parent's `flock` if `MADV_DONTFORK` was ignored.
pub fn drop_parents_lock() {
    let address = LOCK_PAGE.swap(0, Relaxed);
    if address != 0 && !current::is_wiped_on_fork() && sys::ignores_advice() {
        // SAFETY: the child has inherited the page, which is never accessed.
        unsafe { sys::unmap(address, page::size()) };
    }
}
