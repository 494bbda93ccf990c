//! One process image, as the PMDA last saw it.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use ledgers::{Ledger, Snapshot};
use processes::{HostPid, NamespacePid};
use resource::Resource;
use sites::Status;
use verdicts::Pair;

use super::kernel::KernelFigures;
use super::names::{Ids, escape};
use super::sums::{Aggregates, Custom, Figures, Visit};

pub struct Process {
    /// Its pid by the kernel's word, once that is known.
    pub(super) pid: Option<i32>,
    /// The pid that its probes give: the one that it claims, since the other may never be known.
    pub(super) own_pid: NamespacePid,
    /// The user who owns its ledger.
    pub(super) uid: u32,
    /// The mount namespace in which that was found, if not in the PMDA's directory.
    namespace: Option<u64>,
    container: std::sync::OnceLock<Option<String>>,
    pub command: String,
    pub program: String,
    /// How many traced images this one's process had before it.
    pub execs: u64,
    pub snapshot: Arc<Snapshot>,
    pub status: Option<Status>,
    /// What its allocator retained when that was last measured.
    pub usage: Option<heap::Usage>,
    pub kernel: KernelFigures,
    /// Its custom resources, once it has a pid to name them by.
    pub customs: Vec<Custom>,
    /// Its part of each growth of its program.
    pub(super) growth: Vec<(Resource, Pair)>,
    /// The program that it is summed under.
    pub summed_as: String,
    /// What is already in the sums, for each resource that it has counted.
    added: Vec<(Resource, Figures)>,
}

impl Process {
    pub(super) fn new(ledger: &Ledger, execs: u64, summed_as: impl FnOnce(&str) -> String) -> Self {
        let image = ledger.image();
        let program = escape(&image.program);
        Self {
            pid: None,
            own_pid: image.pid,
            uid: ledger.uid(),
            namespace: ledger.namespace(),
            container: Default::default(),
            command: escape(&image.command),
            summed_as: summed_as(&program),
            program,
            execs,
            snapshot: ledger.snapshot().clone(),
            status: None,
            usage: None,
            kernel: KernelFigures::default(),
            customs: Vec::new(),
            growth: Vec::new(),
            added: Vec::new(),
        }
    }

    pub(super) fn host_pid(&self) -> Option<HostPid> {
        Some(HostPid::new(self.pid?.cast_unsigned()))
    }

    /// Its container, by what its control group tells, or else by its mount namespace.
    pub(super) fn container(&self) -> Option<String> {
        let pid = self.host_pid()?;
        let find = || {
            let named = pid.container().map(|name| escape(name.as_bytes()));
            named.or_else(|| Some(format!("mnt:[{}]", self.namespace?)))
        };
        self.container.get_or_init(find).clone()
    }

    /// Its soft limit on descriptors, if it counts them.
    pub fn descriptor_limit(&self) -> Option<u64> {
        self.snapshot.counts(Resource::FD)?;
        self.host_pid()?.descriptor_limit()
    }

    /// How much of that limit it uses, in percent and rounded up. The agent's count stands in
    /// until the kernel has answered.
    pub fn descriptor_limit_used(&self) -> Option<u64> {
        let counted = || Some(self.snapshot.counts(Resource::FD)?.live().count);
        let open = self.kernel.descriptors.or_else(counted)?;
        let limit = self.host_pid()?.descriptor_limit().filter(|&limit| limit > 0)?;
        Some(open.saturating_mul(100).div_ceil(limit))
    }

    /// That of a row of the table, or else of the resource that it declared with this name.
    pub fn growth(&self, resource: Result<Resource, &str>) -> Pair {
        let is_wanted = |own: Resource| match resource {
            Ok(resource) => own == resource,
            Err(name) => {
                let mut customs = self.snapshot.customs.iter();
                customs.any(|it| it.resource == own && escape(it.name.as_bytes()) == name)
            }
        };
        self.growth.iter().find(|(own, _)| is_wanted(*own)).map(|it| it.1).unwrap_or_default()
    }

    /// Takes a new reading.
    pub(super) fn read(&mut self, snapshot: &Arc<Snapshot>, custom_ids: &mut Ids) {
        // A snapshot is seldom in the processor's cache. One with custom resources is always new.
        if Arc::ptr_eq(&self.snapshot, snapshot) {
            return;
        }
        self.snapshot = Arc::clone(snapshot);
        let Some(pid) = self.pid else { return };
        let mut old = mem::take(&mut self.customs);
        for declared in &snapshot.customs {
            let name = escape(declared.name.as_bytes());
            if self.customs.iter().any(|custom| custom.name == name) {
                continue;
            }
            let id = match old.iter().position(|custom| custom.name == name) {
                Some(index) => old.swap_remove(index).id,
                None => custom_ids.take(&format!("{pid:06}/{name}")),
            };
            let figures = Figures::new(declared.shape, declared.counts);
            self.customs.push(Custom { id, name, figures });
        }
        old.iter().for_each(|custom| custom_ids.release(custom.id));
    }

    /// Adds to the sums what the last reading has that they lack.
    pub(super) fn add_to(&mut self, aggregates: &mut Aggregates, is_running: bool, now: Instant) {
        let customs = &self.snapshot.customs;
        let names: Vec<_> = customs.iter().map(|custom| escape(custom.name.as_bytes())).collect();
        let mut names = names.iter();
        let rows = self.snapshot.rows().map(|row| {
            let known = self.added.iter().position(|(resource, _)| *resource == row.resource);
            let index = known.unwrap_or_else(|| {
                self.added.push((row.resource, Figures::default()));
                self.added.len() - 1
            });
            let growth = Figures::new(row.shape, *row.counts).since(&mut self.added[index].1);
            let name = match row.resource.info() {
                Some(info) => info.name,
                None => names.next().map_or("", String::as_str),
            };
            (row.resource, name, growth)
        });
        aggregates.add(&self.summed_as, Visit { uid: self.uid, is_running, now }, rows);
    }
}
