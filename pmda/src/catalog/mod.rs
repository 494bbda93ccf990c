//! Every metric: its name, number, descriptor and help, and where its values come from.
//!
//! Archives depend on these numbers, so none ever changes. A metric's cluster is
//! 256 x its [`Scope`] + its resource's number, and its item is its leaf's number.

mod counts;
mod facts;
mod files;
mod kills;
mod leaks;
mod lines;
mod sites;

use std::collections::HashMap;

use pcp::pmda::Help;
use pcp::{Desc, InDom, Pmid, Semantics, Type, Units};
use resource::{Leaf, Resource};

pub use self::kills::Aspect as KillAspect;
pub use self::leaks::Aspect as LeakAspect;
pub use self::sites::Detail;
use crate::model::{Group, Model, Owners, Process, Sums, Topic};
use crate::profile::{Aspect, Part};

/// The top of the namespace, and the PMDA's name.
pub const ROOT: &str = "rtrace";

/// The high bits of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Process = 0,
    Program = 1,
    Total = 2,
    Site = 3,
    ProgramSite = 4,
    ProcessFacts = 5,
    Control = 6,
    Pmda = 7,
    Profile = 8,
    Leak = 9,
    Line = 10,
    Kill = 11,
}

impl Scope {
    fn of_sites(owners: Owners) -> Self {
        match owners {
            Owners::Processes => Self::Site,
            Owners::Programs => Self::ProgramSite,
        }
    }

    fn cluster(self, group: u8) -> u32 {
        256 * self as u32 + u32::from(group)
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Process => "",
            Self::Program => "program.",
            Self::Total => "total.",
            Self::ProcessFacts => "process.",
            Self::Site => "site.",
            Self::ProgramSite => "program.site.",
            Self::Control => "control.",
            Self::Pmda => "pmda.",
            Self::Profile => "profile.",
            Self::Leak => "leak.",
            Self::Line => "line.",
            Self::Kill => "kill.",
        }
    }

    /// The instances of its metrics of custom resources.
    pub fn customs(self) -> Members {
        match self {
            Self::Process => Members::ProcessCustoms,
            Self::Program => Members::ProgramCustoms,
            _ => Members::TotalCustoms,
        }
    }

    /// The instances of its metrics, other than those of custom resources and sites.
    fn members(self) -> Option<Members> {
        match self {
            Self::Process | Self::ProcessFacts | Self::Control => Some(Members::Processes),
            Self::Program => Some(Members::Programs),
            Self::Leak => Some(Members::Leaks),
            Self::Kill => Some(Members::Kills),
            Self::Total | Self::Pmda | Self::Profile => None,
            Self::Site | Self::ProgramSite | Self::Line => None,
        }
    }
}

/// An instance domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Members {
    Processes,
    Programs,
    ProcessCustoms,
    ProgramCustoms,
    TotalCustoms,
    Sites(Group),
    Profile(Part),
    Leaks,
    Kills,
    Lines(Resource),
}

impl Members {
    fn all() -> impl Iterator<Item = Self> {
        let plain = [
            Self::Processes,
            Self::Programs,
            Self::ProcessCustoms,
            Self::ProgramCustoms,
            Self::TotalCustoms,
            Self::Profile(Part::Modules),
            Self::Profile(Part::Functions),
            Self::Leaks,
            Self::Kills,
        ];
        let lines = crate::largest::RESOURCES.map(Self::Lines);
        plain.into_iter().chain(sites::groups().map(Self::Sites)).chain(lines)
    }

    /// That of sites and of lines is the cluster of their metrics.
    fn serial(self) -> u32 {
        match self {
            Self::Processes => 0,
            Self::Programs => 1,
            Self::ProcessCustoms => 2,
            Self::ProgramCustoms => 3,
            Self::TotalCustoms => 4,
            Self::Profile(Part::Modules) => 5,
            Self::Profile(Part::Functions) => 6,
            Self::Leaks => 7,
            Self::Kills => 8,
            Self::Lines(resource) => Scope::Line.cluster(resource.number()),
            Self::Sites(Group { owners, resource }) => Scope::of_sites(owners)
                .cluster(resource.map_or(Resource::FIRST_CUSTOM, Resource::number)),
        }
    }

    pub fn help(self) -> Help {
        let (brief, full) = match self {
            Self::Sites(group) => return sites::help(group),
            Self::Profile(Part::Modules) => (
                "modules of code",
                "Each module that has had a tick: kernel, a loadable module by its name, bpf, \
                 vdso, a program or library by its path, and %unknown for addresses in none.",
            ),
            Self::Profile(Part::Functions) => (
                "busiest functions",
                "The 100 functions with the most ticks since sampling began, named \
                 MODULE/FUNCTION.",
            ),
            Self::Lines(_) => (
                "largest lines of code",
                "The eight lines that hold most of a resource among all programs, named PROGRAM/ID \
                 and then the line. One keeps its place until another holds a quarter more.",
            ),
            Self::Leaks => (
                "verdicts that hold now",
                "Each leak, named PROGRAM/RESOURCE/N and then its line, once that is known. The id \
                 and the first word stay for as long as it holds. A healthy host has none.",
            ),
            Self::Kills => (
                "recent kills that deserve a look",
                "For each program, the latest process that was killed for lack of memory or while \
                 a verdict held, named PROGRAM/PID. It stays for ten minutes.",
            ),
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
    Signed(i64),
    /// It is not to be had.
    Absent,
    Text(String),
}

/// What `pmstore` can change in a process.
#[derive(Clone, Copy)]
pub enum Setting {
    Level,
    SampleBytes,
}

/// What must be found out about each process.
#[derive(Clone, Copy)]
pub enum Asks {
    Status,
    Heaps,
    Topic(Topic),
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
    Kernel(fn(&::sites::Status, &::sites::Users) -> Fact),
    /// What a survey in the background has found of each process.
    Survey(Topic, fn(&Process) -> Fact),
    /// What depends on a measurement of each process's heap.
    Heap(fn(&Process) -> Fact),
    /// Something of the running processes of each program or of the host, taken together.
    Together(Asks, fn(&[&Process]) -> Fact),
    /// A setting of each process.
    Control(Setting),
    /// A detail of each call site in an instance domain.
    Site(Group, Detail),
    /// The trend of a built-in resource or of the custom ones, in each process or program.
    Growth { scope: Scope, resource: Option<Resource>, in_bytes: bool },
    /// How long each program has been watched.
    Watched,
    /// What each of the largest lines holds.
    Line(Resource),
    /// Something of each verdict.
    Leak(LeakAspect),
    /// Something of each recent kill.
    Kill(KillAspect),
    /// Something of the CPU profile.
    Profile(Aspect),
    /// A fact about each program.
    EachProgram(fn(&Sums) -> Fact),
    /// A fact about the host or the PMDA.
    Host(fn(&Model) -> Fact),
}

/// What a metric measures: its type, semantics and units.
#[derive(Clone, Copy)]
struct Measure(Type, Semantics, Units);

const NUMBER: Measure = Measure(Type::U32, Semantics::INSTANT, Units::NONE);
const TEXT: Measure = Measure(Type::STRING, Semantics::INSTANT, Units::NONE);

const fn real(units: Units) -> Measure {
    Measure(Type::DOUBLE, Semantics::INSTANT, units)
}

const fn whole(units: Units) -> Measure {
    Measure(Type::U64, Semantics::INSTANT, units)
}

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
                Source::Site(group, _) => Some(Members::Sites(group)),
                Source::Line(resource) => Some(Members::Lines(resource)),
                Source::Profile(Aspect::Ticks(part)) => Some(Members::Profile(part)),
                Source::Growth { scope, resource: None, .. } => Some(scope.customs()),
                _ => entry.scope.members(),
            };
            let cluster = entry.scope.cluster(entry.group);
            let Measure(kind, semantics, units) = entry.measure;
            let indom = members.map_or(InDom::NULL, |members| InDom::new(domain, members.serial()));
            let pmid = Pmid::new(domain, cluster, entry.item);
            Metric {
                name: format!("{ROOT}.{}{}", entry.scope.prefix(), entry.name),
                desc: Desc { pmid, kind, indom, semantics, units },
                help: Help { brief: entry.brief, full: wrap(&entry.full) },
                source: entry.source,
            }
        };
        let entries =
            [counts::all(), sites::all(), facts::all(), leaks::all(), lines::all(), kills::all()];
        let metrics: Vec<_> = entries.into_iter().flatten().map(metric).collect();
        let by_pmid: HashMap<_, _> =
            metrics.iter().map(|metric| metric.desc.pmid).zip(0..).collect();
        assert_eq!(by_pmid.len(), metrics.len(), "two metrics have one PMID");
        Self { domain, metrics, by_pmid }
    }

    pub fn metric(&self, pmid: Pmid) -> Option<&Metric> {
        self.by_pmid.get(&pmid).map(|&index| &self.metrics[index])
    }

    pub fn members(&self, indom: InDom) -> Option<Members> {
        Members::all().find(|&members| self.indom(members) == indom)
    }

    fn indom(&self, members: Members) -> InDom {
        InDom::new(self.domain, members.serial())
    }

    /// The built-in resource that the metrics of a cluster count, if they count one.
    pub fn resource_of_cluster(&self, pmid: Pmid) -> Option<Resource> {
        match self.metric(Pmid::new(pmid.domain(), pmid.cluster(), 0))?.source {
            Source::Process(it, _) | Source::Program(it, _) | Source::Total(it, _) => Some(it),
            Source::Site(group, _) => group.resource,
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
        let indoms = Members::all().map(|domain| (self.indom(domain).to_string(), domain.help()));
        let metrics = self.metrics.iter().map(|metric| (metric.name.clone(), metric.help.clone()));
        let entry = |(name, help): (_, Help)| format!("@ {name} {}\n{}\n", help.brief, help.full);
        indoms.chain(metrics).map(entry).collect()
    }
}

/// Breaks a paragraph into lines, since PCP's tools print help as it is.
fn wrap(text: &str) -> String {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let options = textwrap::Options::new(76).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&words, options) + "\n"
}
