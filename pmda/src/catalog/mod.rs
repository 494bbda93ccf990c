//! Every metric: its name, number, descriptor and help, and where its values come from.
//!
//! Archives depend on these numbers, so none ever changes. A metric's cluster is
//! 256 x its [`Scope`] + its resource's number, and its item is its leaf's number.

mod counts;
mod facts;

use std::collections::HashMap;

use pcp::pmda::Help;
use pcp::{Desc, InDom, Pmid, Semantics, Type, Units};
use resource::{Leaf, Resource};

use crate::model::{Model, Process, Sums};

/// The top of the namespace, and the PMDA's name.
pub const ROOT: &str = "rtrace";

/// The high bits of a cluster. 3 and 4 are kept for call sites, and 6 for `rtrace.control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Process = 0,
    Program = 1,
    Total = 2,
    ProcessFacts = 5,
    Pmda = 7,
}

impl Scope {
    fn prefix(self) -> &'static str {
        match self {
            Self::Process => "",
            Self::Program => "program.",
            Self::Total => "total.",
            Self::ProcessFacts => "process.",
            Self::Pmda => "pmda.",
        }
    }

    /// The instances of its metrics, other than those of custom resources.
    fn members(self) -> Option<Members> {
        match self {
            Self::Process | Self::ProcessFacts => Some(Members::Processes),
            Self::Program => Some(Members::Programs),
            Self::Total | Self::Pmda => None,
        }
    }
}

/// An instance domain. Its number is its serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Members {
    Processes = 0,
    Programs = 1,
    ProcessCustoms = 2,
    ProgramCustoms = 3,
    TotalCustoms = 4,
}

impl Members {
    const ALL: [Self; 5] = [
        Self::Processes,
        Self::Programs,
        Self::ProcessCustoms,
        Self::ProgramCustoms,
        Self::TotalCustoms,
    ];

    pub fn help(self) -> Help {
        let (brief, full) = match self {
            Self::Processes => (
                "traced processes",
                "Each running process that has the rtrace agent. The id is its pid, and the name \
                 is the pid in six digits and its command.",
            ),
            Self::Programs => (
                "traced programs",
                "Each name under which a process has counted: that of rtrace run --name, or else \
                 the command. An instance stays after its processes have ended.",
            ),
            Self::ProcessCustoms => (
                "custom resources of each process",
                "Each resource that a running process has declared, named PID/RESOURCE.",
            ),
            Self::ProgramCustoms => (
                "custom resources of each program",
                "Each resource that a program has declared, named PROGRAM/RESOURCE.",
            ),
            Self::TotalCustoms => {
                ("custom resources", "Each resource that any process has declared, by its name.")
            }
        };
        Help { brief: brief.to_owned(), full: wrap(full) }
    }
}

/// One value of a metric that is not a figure of a resource.
pub enum Fact {
    Number(u64),
    Text(String),
}

/// Where a metric's values come from.
#[derive(Clone, Copy)]
pub enum Source {
    /// A figure of a built-in resource, in each process.
    Process(Resource, Leaf),
    /// The same, summed for each program.
    Program(Resource, Leaf),
    /// The same, summed over the host.
    Total(Resource, Leaf),
    /// A figure of each custom resource in an instance domain.
    Custom(Members, Leaf),
    /// What each process's ledger says.
    Ledger(fn(&Process) -> Fact),
    /// What the kernel says of each process.
    Kernel(fn(&crate::model::Status) -> Fact),
    /// A fact about each program.
    EachProgram(fn(&Sums) -> Fact),
    /// A fact about the host or the PMDA.
    Host(fn(&Model) -> Fact),
}

/// What a metric measures: its type, semantics and units.
#[derive(Clone, Copy)]
struct Measure(Type, Semantics, Units);

/// A metric before it has a domain.
struct Entry {
    scope: Scope,
    /// The low bits of its cluster.
    group: u8,
    item: u32,
    /// Below its scope's prefix.
    name: String,
    measure: Measure,
    source: Source,
    brief: String,
    full: String,
}

pub struct Metric {
    pub name: String,
    pub desc: Desc,
    pub help: Help,
    pub source: Source,
}

pub struct Catalog {
    domain: u32,
    metrics: Vec<Metric>,
    by_pmid: HashMap<Pmid, usize>,
}

impl Catalog {
    pub fn new(domain: u32) -> Self {
        let metric = |entry: Entry| {
            let members = match entry.source {
                Source::Custom(members, _) => Some(members),
                _ => entry.scope.members(),
            };
            let cluster = 256 * entry.scope as u32 + u32::from(entry.group);
            let Measure(kind, semantics, units) = entry.measure;
            let indom = members.map_or(InDom::NULL, |it| InDom::new(domain, it as u32));
            let pmid = Pmid::new(domain, cluster, entry.item);
            Metric {
                name: format!("{ROOT}.{}{}", entry.scope.prefix(), entry.name),
                desc: Desc { pmid, kind, indom, semantics, units },
                help: Help { brief: entry.brief, full: wrap(&entry.full) },
                source: entry.source,
            }
        };
        let metrics: Vec<_> = counts::all().into_iter().chain(facts::all()).map(metric).collect();
        let by_pmid: HashMap<_, _> = metrics.iter().map(|it| it.desc.pmid).zip(0..).collect();
        assert_eq!(by_pmid.len(), metrics.len(), "two metrics have one PMID");
        Self { domain, metrics, by_pmid }
    }

    pub fn metric(&self, pmid: Pmid) -> Option<&Metric> {
        self.by_pmid.get(&pmid).map(|&index| &self.metrics[index])
    }

    pub fn members(&self, indom: InDom) -> Option<Members> {
        Members::ALL.into_iter().find(|&members| self.indom(members) == indom)
    }

    fn indom(&self, members: Members) -> InDom {
        InDom::new(self.domain, members as u32)
    }

    /// The built-in resource that the metrics of a cluster count, if they count one.
    pub fn resource_of_cluster(&self, pmid: Pmid) -> Option<Resource> {
        match self.metric(Pmid::new(pmid.domain(), pmid.cluster(), 0))?.source {
            Source::Process(it, _) | Source::Program(it, _) | Source::Total(it, _) => Some(it),
            _ => None,
        }
    }

    /// The namespace below [`ROOT`], in the syntax of pmns(5).
    pub fn namespace(&self) -> String {
        let names = self.metrics.iter().map(|metric| (metric.name.as_str(), metric.desc.pmid));
        pcp::pmns::subtree(names, &self.domain.to_string())
    }

    /// All help text, in the syntax of newhelp(1).
    pub fn help_file(&self) -> String {
        let indoms = Members::ALL.map(|it| (self.indom(it).to_string(), it.help()));
        let metrics = self.metrics.iter().map(|it| (it.name.clone(), it.help.clone()));
        let entry = |(name, help): (_, Help)| format!("@ {name} {}\n{}\n", help.brief, help.full);
        indoms.into_iter().chain(metrics).map(entry).collect()
    }
}

/// Breaks a paragraph into lines, since PCP's tools print help as it is.
fn wrap(text: &str) -> String {
    const WIDTH: usize = 76;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n") + "\n"
}
