//! One file of one process: pinned early, and read with that process's rights.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use processes::background::STACK_BYTES;
use processes::timeouts::{self, Call, QUICK_TIMEOUT};
use processes::{FileHandle, FileVersion, HostPid, Inode, MappedFile, OwnDescriptors};
use processes::{NOBODY, Rights};
use symbols::{Files, Library, Options, Symbol};

use crate::helper::{Helper, Setup};
use crate::source::{Identity, Layout, Source};
use crate::tree::Tree;
use crate::{Credentials, copies};

/// A program or library that a process has mapped.
///
/// Making one pins the file with [a few descriptors](Self::descriptors), so that it can still be read after it
/// has been rebuilt or removed, or the process has ended. Reading waits, and may start a helper:
/// the program must call [`crate::helper::serve_if_asked`] first. It can be shared among threads.
///
/// A recorder uses it so:
///
/// ```no_run
/// use symbolizer::{Credentials, LibraryFile};
/// # let (pid, ledger_uid, start) = (processes::HostPid::new(812), 1000, 0x1000);
/// # let library = symbols::Library::default();
/// let options = symbols::Options::from_env();
///
/// // When a ledger first names the library:
/// let credentials = Credentials::of(pid).unwrap_or_else(|| Credentials::ended(ledger_uid));
/// let mut file = LibraryFile::from_ledger(&credentials, &library, start, &options);
///
/// // As stacks pass through it, to read its debug information while the program runs:
/// file.read_ahead(vec![0x1139]);
///
/// // At the end, with all its link-time addresses at once:
/// let symbols: Option<Vec<symbols::Symbol>> = file.symbolize(&[0x1139, 0x11a4]);
/// ```
pub struct LibraryFile {
    access: Arc<Access>,
    /// The thread that has read the file ahead, and waits for addresses.
    reader: Option<Sender<Request>>,
    /// Each request holds one of these until it has been served.
    pending: Arc<()>,
}

struct Request {
    addresses: Vec<u64>,
    reply: Option<Sender<Vec<Symbol>>>,
    pending: Arc<()>,
}

/// Who parses a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Parser {
    InProcess,
    Helper(Rights),
    /// Nobody: the process's rights changed or could not be found, so nothing shows on whose behalf it would be.
    Refused,
}

pub(crate) struct Access {
    parser: Parser,
    source: Source,
    options: Options,
    pinned: Option<FileHandle>,
    /// The process's root directory, if it is not the caller's.
    root: Option<FileHandle>,
    /// Its mount namespace, without which all that is mounted below `root` goes when it ends.
    mounts: Option<FileHandle>,
    /// The state in which a file with no build id was pinned.
    version: Option<FileVersion>,
}

type Lookup<'a> = &'a mut dyn FnMut(&[u64]) -> Option<Vec<Symbol>>;

/// Serves requests until a look-up fails. Each address is looked up once.
fn answer(requests: &Receiver<Request>, lookup: Lookup) -> Option<()> {
    let mut known = HashMap::new();
    for Request { addresses, reply, pending: _pending } in requests {
        let new = Vec::from_iter(addresses.iter().copied().filter(|it| !known.contains_key(it)));
        if !new.is_empty() {
            known.extend(new.iter().copied().zip(lookup(&new)?));
        }
        if let Some(reply) = reply {
            reply
                .send(addresses.iter().map(|it| known.get(it).cloned()).collect::<Option<_>>()?)
                .ok()?;
        }
    }
    Some(())
}

impl LibraryFile {
    /// A library that a process's ledger names, and that begins at the address `start`. The
    /// process wrote both, so neither is trusted.
    pub fn from_ledger(
        credentials: &Credentials,
        library: &Library,
        start: u64,
        options: &Options,
    ) -> Self {
        let source = Access::ledger_source(credentials, library, start);
        Self::new(Access::pin(&credentials.rights, source, options))
    }

    /// A file that the kernel says `pid` had mapped, in `maps` or in a perf event.
    ///
    /// By now the process may have ended, or have run a setuid program. So its rights count only
    /// if it still maps the file. Otherwise root reads the file only if every user may.
    ///
    /// This and [`Self::symbolize_with`] keep to the thread's [`timeouts`].
    pub fn from_kernel(pid: HostPid, file: MappedFile, inode: Inode, options: &Options) -> Self {
        if timeouts::are_enabled() {
            return Self::from_kernel_in_time(pid, file, inode, options);
        }
        let still_maps = |pid: HostPid| {
            let mut mappings = pid.maps().unwrap_or_default().into_iter();
            mappings.any(|mapping| mapping.file() == inode)
        };
        let pin = |rights: &Rights, pid| {
            Access::pin(
                rights,
                Source::new(pid, file.path, file.address, Identity::Inode(inode)),
                options,
            )
        };
        let live = pid.live_thread().and_then(|pid| {
            let rights =
                Rights::of(pid).filter(|_| !Rights::can_be_assumed() || still_maps(pid))?;
            Some(pin(&rights, Some(pid)))
        });
        let live = live.filter(|access| access.parser != Parser::Refused);
        Self::new(live.unwrap_or_else(|| pin(&Rights::anonymous(), None)))
    }

    fn from_kernel_in_time(
        pid: HostPid,
        file: MappedFile,
        inode: Inode,
        options: &Options,
    ) -> Self {
        let (path, address, copy) = (file.path.to_vec(), file.address, options.clone());
        let call =
            pid.call().unwrap_or(Call { user: NOBODY, subject: pid, timeout: QUICK_TIMEOUT });
        let pin = move || Self::from_kernel(pid, MappedFile { path: &path, address }, inode, &copy);
        call.run(pin).unwrap_or_else(|| {
            let source = Source::new(None, file.path, address, Identity::Inode(inode));
            Self::new(Access::unpinned(Parser::Refused, source, options))
        })
    }

    /// The kernel's library, which is the same in every 64-bit process.
    pub fn vdso(options: &Options) -> Option<Self> {
        let copy = copies::vdso()?;
        let source =
            Source::new(None, b"", 0, Identity::BuildId(symbols::build_id_of_file(&copy).ok()?));
        let access = Access::unpinned(Parser::InProcess, source, options);
        Some(Self::new(Access { pinned: Some(handle(copy)), ..access }))
    }

    fn new(access: Access) -> Self {
        Self { access: Arc::new(access), reader: None, pending: Arc::default() }
    }

    /// Closes its descriptors, for a caller that has too many. The file is then found by its path.
    pub fn unpin(&mut self) {
        if let Some(access) = Arc::get_mut(&mut self.access) {
            (access.pinned, access.root, access.mounts) = (None, None, None);
        }
    }

    /// How many descriptors it holds: at most two, and one more for a ledger's library.
    pub fn descriptors(&self) -> usize {
        let Access { pinned, root, mounts, .. } = &*self.access;
        [pinned, root, mounts].into_iter().flatten().count()
    }

    /// Whether the two have no build id, and are known to be different files.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.access.version.zip(other.access.version).is_some_and(|(this, other)| this != other)
    }

    /// Whether the caller holds it open, so that no process's rights could do better.
    pub fn is_open(&self) -> bool {
        self.access.parser == Parser::InProcess && self.access.pinned.is_some()
    }

    /// The size of its file, if that is pinned.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.access.pinned.as_ref()?.metadata()?.len())
    }

    /// Whether reading `other` could succeed only where reading this one does.
    pub fn covers(&self, other: &Self) -> bool {
        let (this, other) = (&self.access, &other.access);
        (this.parser == Parser::InProcess || this.parser == other.parser)
            && (this.pinned.is_some() || other.pinned.is_none())
            && (!this.source.is_partial || other.source.is_partial || other.pinned.is_none())
    }

    /// Has a thread read it and look up some addresses. That keeps what it has found until this is dropped.
    pub fn read_ahead(&mut self, addresses: Vec<u64>) {
        let reader = self.reader.get_or_insert_with(|| {
            let (access, (sender, requests)) = (Arc::clone(&self.access), channel());
            // If the thread cannot start or read, `symbolize` finds the channel closed and reads anew.
            let _ = std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || access.read(&access.options, |_, lookup| answer(&requests, lookup)));
            sender
        });
        let _ = reader.send(Request { addresses, reply: None, pending: Arc::clone(&self.pending) });
    }

    /// Whether work that [`Self::read_ahead`] began is still going on.
    pub fn is_reading(&self) -> bool {
        Arc::strong_count(&self.pending) > 1
    }

    /// Its build id and segments, unless it cannot be read.
    pub fn layout(&self) -> Option<Layout> {
        let options = Options {
            debug_dirs: Vec::new(),
            debuginfod: None,
            lines: false,
            ..self.access.options
        };
        self.access.read(&options, |layout, _| layout)
    }

    /// A symbol for each link-time address, unless the file cannot be read. Without
    /// [`Self::read_ahead`], each call reads the file anew.
    pub fn symbolize(&self, addresses: &[u64]) -> Option<Vec<Symbol>> {
        let read_ahead = self.reader.as_ref().and_then(|reader| {
            let (reply, answer) = channel();
            reader
                .send(Request {
                    addresses: addresses.into(),
                    reply: Some(reply),
                    pending: Arc::clone(&self.pending),
                })
                .ok()?;
            answer.recv().ok()
        });
        read_ahead
            .or_else(|| self.access.read(&self.access.options, |_, lookup| lookup(addresses))?)
    }

    /// As [`Self::symbolize`], for addresses that depend on the file's layout.
    pub fn symbolize_with(
        &self,
        addresses: impl FnOnce(&Layout) -> Vec<u64>,
    ) -> Option<(Layout, Vec<Symbol>)> {
        if !timeouts::are_enabled() {
            return self.access.symbolize_with(|layout| Some(addresses(layout)));
        }
        let Access { parser, source, options, root, .. } = &*self.access;
        let user = match parser {
            Parser::InProcess => rustix::process::geteuid().as_raw(),
            Parser::Helper(rights) => rights.uid,
            Parser::Refused => return None,
        };
        // A hung root directory holds up every file below it.
        let subject = (parser, root.is_none().then_some(&source.path));
        let ((send_layout, layouts), (send_addresses, wanted)) = (channel(), channel());
        let access = Arc::clone(&self.access);
        let job = move || {
            access.symbolize_with(|layout| {
                send_layout.send(layout.clone()).ok()?;
                wanted.recv().ok()
            })
        };
        Call { user, subject, timeout: options.time_limit }.run_beside(job, move |deadline| {
            let layout = layouts.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let _ = layout.map(|layout| send_addresses.send(addresses(&layout)));
        })?
    }
}

impl Access {
    fn symbolize_with(
        &self,
        addresses: impl FnOnce(&Layout) -> Option<Vec<u64>>,
    ) -> Option<(Layout, Vec<Symbol>)> {
        self.read(&self.options, |layout, lookup| {
            let symbols = lookup(&addresses(&layout)?)?;
            Some((layout, symbols))
        })?
    }

    pub fn ledger_source(credentials: &Credentials, library: &Library, start: u64) -> Source {
        let identity = Identity::BuildId(library.build_id.clone());
        Source::new(credentials.pid, &library.path, start, identity)
    }

    fn pin(rights: &Rights, source: Source, options: &Options) -> Self {
        if Rights::can_be_assumed() && !rights.are_callers() {
            return Self::pin_for_helper(rights, source, options);
        }
        let mut access = Self::pin_tree(Parser::InProcess, rights, source, options);
        let file = access.in_tree(options, |tree| access.source.find(None, tree));
        access.pin_file(rights, file.map(handle));
        access
    }

    /// A handle skips the permissions of the directories above its file. So only a file that the
    /// kernel says is mapped gets one, and the helper follows every other path with its own rights.
    pub fn pin_for_helper(rights: &Rights, source: Source, options: &Options) -> Self {
        let mut access = Self::pin_tree(Parser::Helper(rights.clone()), rights, source, options);
        let Self { source, root, .. } = &access;
        let by_inode = || {
            let Identity::Inode(inode) = source.identity else { return None };
            let own_root = FileHandle::at(Path::new("/"));
            root.as_ref().or(own_root.as_ref())?.below(source.path()).filter(|file| file.is(inode))
        };
        access.pin_file(rights, source.mapped().or_else(by_inode));
        match access.source.pid.map(Rights::of) {
            Some(Some(now)) if now != *rights => Self { parser: Parser::Refused, ..access },
            // The process has ended, so the handles may be those of its pid's next holder.
            Some(None) => {
                Self::unpinned(access.parser, Source { pid: None, ..access.source }, options)
            }
            _ => access,
        }
    }

    fn unpinned(parser: Parser, source: Source, options: &Options) -> Self {
        let options = options.clone();
        Self { parser, source, options, pinned: None, root: None, mounts: None, version: None }
    }

    fn pin_tree(parser: Parser, rights: &Rights, mut source: Source, options: &Options) -> Self {
        source.ask_kernel();
        let foreign = source.pid.filter(|_| !rights.shares_view());
        let root = foreign.and_then(|pid| FileHandle::at(&pid.root_link()));
        // A profiler keeps its files for long, and must not keep a container's mounts busy.
        let is_ledgers = matches!(source.identity, Identity::BuildId(_));
        let mounts = foreign.filter(|_| is_ledgers).and_then(HostPid::mount_namespace);
        Self { root, mounts, ..Self::unpinned(parser, source, options) }
    }

    /// Pins `file`, or else what memory has of it.
    fn pin_file(&mut self, rights: &Rights, file: Option<FileHandle>) {
        let source = &mut self.source;
        self.version =
            file.as_ref().filter(|_| source.lacks_build_id()).and_then(FileHandle::version);
        self.pinned = file.or_else(|| source.is_vdso().then(copies::vdso)?.map(handle));
        if self.pinned.is_none()
            && source.mapping.as_ref().is_some_and(|mapping| mapping.is_deleted)
            // Root must not parse another user's memory.
            && (!Rights::can_be_assumed() || rights.are_callers())
        {
            self.pinned =
                source.pid.and_then(|pid| copies::exports(pid, source.address)).map(handle);
            source.is_partial = self.pinned.is_some();
        }
    }

    fn in_tree<T>(&self, options: &Options, then: impl FnOnce(&Tree) -> Option<T>) -> Option<T> {
        then(&Tree {
            descriptors: &OwnDescriptors::open().ok()?,
            root: self.root.as_ref(),
            includes_own: true,
            download: &|build_id| options.download(build_id),
        })
    }

    fn read<T>(&self, options: &Options, then: impl FnOnce(Layout, Lookup) -> T) -> Option<T> {
        let was_overwritten =
            |then| self.pinned.as_ref().is_some_and(|file| file.version() != Some(then));
        if self.version.is_some_and(was_overwritten) {
            return None;
        }
        if self.parser != Parser::InProcess {
            let (mut helper, layout) = self.start_helper(options, false)?;
            return Some(then(layout, &mut |addresses| helper.symbolize(addresses)));
        }
        self.in_tree(options, |tree| {
            self.source.parse(self.pinned.as_ref(), tree, options, |layout, resolve| {
                then(layout, &mut |addresses| Some(resolve(addresses)))
            })
        })
    }

    pub fn start_helper(&self, options: &Options, abridge: bool) -> Option<(Helper, Layout)> {
        let Parser::Helper(rights) = self.parser.clone() else { return None };
        let setup =
            Setup { rights, source: self.source.clone(), options: options.clone(), abridge };
        Helper::load(&setup, self.pinned.as_ref(), self.root.as_ref()).ok()
    }
}

fn handle(file: File) -> FileHandle {
    OwnedFd::from(file).into()
}
