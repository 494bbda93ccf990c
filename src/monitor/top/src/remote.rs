//! Readings from a pmcd or an archive.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::SystemTime;

use anyhow::Context as _;
use pcp::client::{self, Context};
use pcp::{Desc, Value};
use resource::{Amount, Gaps, Resource, Shape};
use sites::{Figures, Resident};
use text::escape;

use crate::source::{Process, Site, Source, hides_heap};

/// Every process has it. Like the names that follow, it is below `rtrace`.
const COMMAND: &str = "process.command";
const GAPS: &str = "process.gaps";
const MAPPINGS: [&str; 3] =
    ["mapping.anon.live.count", "mapping.file.live.count", "mapping.shm.live.count"];
const FIGURES: [&str; 8] = [
    "memory.alloc.count",
    "memory.live.count",
    "memory.live.bytes",
    "file.fd.live.count",
    "process.resident.heap.bytes",
    "process.resident.other_anon.bytes",
    "process.resident.file.bytes",
    "process.resident.shared.bytes",
];
const LEAKS: [&str; 3] = ["leak.summary", "leak.secondary", "leak.time_left"];
const SITE_LEAVES: [&str; 14] = [
    "alloc.count",
    "alloc.bytes",
    "live.count",
    "live.bytes",
    "growth.count",
    "growth.bytes",
    "growth.score",
    "line.count",
    "line.bytes",
    "line.stacks",
    "stack",
    "kind",
    "example",
    "resource",
];

fn site_resources() -> impl Iterator<Item = &'static str> {
    Resource::built_in().map(|(_, info)| info.name).chain(["custom"])
}

/// An instance's name after its first word. Where names are private it has no more.
fn label(instance: &pcp::Instance) -> &str {
    instance.name.split_once(' ').map_or(&instance.name, |(_, label)| label)
}

/// That without the library call.
fn line_of(instance: &pcp::Instance) -> &str {
    naming::without_callee(label(instance))
}

/// A text of the PMDA's, which has escaped it. Nothing that another sends may reach the terminal either.
fn shown(text: &str) -> String {
    Vec::from_iter(text.split('\\').map(|part| escape(part.as_bytes()))).join("\\")
}

/// The calls of a stack, from near the one that it is named after.
fn from_line(stack: &str, line: &str) -> Vec<String> {
    const MAX_INNER: usize = 4;
    let (function, place) = line.rsplit_once(' ').unwrap_or((line, ""));
    let calls: Vec<_> = stack.split(" <- ").collect();
    let own = calls.iter().position(|call| call.starts_with(function) && call.contains(place));
    let skipped = own.filter(|&own| own > MAX_INNER).map_or(0, |own| own - 1);
    let mark = (skipped > 0).then(|| format!("... {skipped} inner frames"));
    mark.into_iter().chain(calls[skipped..].iter().map(|&call| call.into())).collect()
}

/// The values of one fetch, by metric and instance.
#[derive(Default)]
struct Reading {
    time: f64,
    values: HashMap<String, HashMap<i32, Value>>,
    /// For each resource, the ids and names of its sites.
    sites: Vec<(&'static str, Vec<pcp::Instance>)>,
}

impl Reading {
    fn get(&self, metric: &str, id: i32) -> Option<&Value> {
        self.values.get(metric)?.get(&id)
    }

    fn number(&self, metric: &str, id: i32) -> u64 {
        if let Some(&Value::Unsigned(number)) = self.get(metric, id) { number } else { 0 }
    }

    fn real(&self, metric: &str, id: i32) -> f64 {
        if let Some(&Value::Real(number)) = self.get(metric, id) { number } else { 0.0 }
    }

    fn text(&self, metric: &str, id: i32) -> String {
        match self.get(metric, id) {
            Some(Value::Text(text)) => shown(text),
            _ => String::new(),
        }
    }

    fn pids(&self) -> impl Iterator<Item = i32> {
        self.values.get(COMMAND).into_iter().flat_map(HashMap::keys).copied()
    }

    fn process(&self, pid: i32) -> Process {
        let [allocations, count, bytes, descriptors, heap, other_anon, file, shared] =
            FIGURES.map(|metric| self.number(metric, pid));
        let gaps = self.text(GAPS, pid);
        Process {
            hides_heap: Gaps(!0).iter().any(|gap| hides_heap(gap) && gaps.contains(gap.name())),
            pid: pid.cast_unsigned(),
            command: self.text(COMMAND, pid),
            time: self.time,
            heap: Amount { count, bytes },
            allocations,
            descriptors,
            mappings: MAPPINGS
                .map(|metric| self.number(metric, pid))
                .into_iter()
                .fold(0, u64::saturating_add),
            resident: Resident { heap, other_anon, file, shared },
        }
    }

    /// One site for the instances of a line, which are not empty.
    fn line(&self, resource: &str, instances: &[&pcp::Instance]) -> Site {
        let mut sites: Vec<_> =
            instances.iter().map(|one| (self.site(resource, one), one.id)).collect();
        sites.sort_by(|a, b| a.0.figures.by_interest(&b.0.figures));
        let (mut line, id) = sites.remove(0);
        for (site, _) in sites {
            line.figures.add(&site.figures);
            line.stacks += usize::from(site.figures.live.count > 0);
        }
        // The PMDA knows the stacks that are not instances too, unless it is an older one.
        let total = |leaf| self.number(&format!("site.{resource}.line.{leaf}"), id);
        line.figures.live =
            line.figures.live.max(Amount { count: total("count"), bytes: total("bytes") });
        line.stacks = line.stacks.max(total("stacks") as usize);
        line
    }

    fn site(&self, resource: &str, instance: &pcp::Instance) -> Site {
        let (id, leaf) = (instance.id, |leaf: &str| format!("site.{resource}.{leaf}"));
        let amount = |stage| Amount {
            count: self.number(&leaf(&format!("{stage}.count")), id),
            bytes: self.number(&leaf(&format!("{stage}.bytes")), id),
        };
        let mut figures =
            Figures { live: amount("live"), alloc: amount("alloc"), ..Figures::default() };
        figures.growth.count = self.real(&leaf("growth.count"), id);
        figures.growth.bytes = self.real(&leaf("growth.bytes"), id);
        figures.growth.score = self.real(&leaf("growth.score"), id);
        let [kind, example, stack, custom] = ["kind", "example", "stack", "resource"]
            .map(|leaf_name| self.text(&leaf(leaf_name), id));
        let mut key = DefaultHasher::new();
        (resource, &custom, line_of(instance)).hash(&mut key);
        Site {
            key: key.finish(),
            resource: if custom.is_empty() { resource.to_owned() } else { custom },
            shape: Shape { sized: self.get(&leaf("alloc.bytes"), id).is_some(), ..Shape::FULL },
            figures,
            stacks: 1,
            name: shown(label(instance)),
            example: format!("{kind} {example}"),
            stack: from_line(&stack, line_of(instance)),
        }
    }
}

/// A pmcd, or an archive that is played one record at a time.
pub struct Remote {
    context: Context,
    is_archive: bool,
    names: Vec<String>,
    metrics: Vec<Desc>,
    last: Reading,
}

impl Remote {
    /// Connects to a pmcd, named as for `pminfo -h`.
    pub fn host(name: &str) -> anyhow::Result<Self> {
        Self::new(Context::host(name)?, false)
            .with_context(|| format!("the pmcd on {name} lacks rtrace's PMDA"))
    }

    /// Opens an archive.
    pub fn archive(path: &str) -> anyhow::Result<Self> {
        Self::new(Context::archive(path).context("cannot read the archive")?, true).with_context(
            || format!("{path} has no processes; log the pmlogconf group rtrace/processes"),
        )
    }

    fn new(context: Context, is_archive: bool) -> Result<Self, client::Error> {
        let lookup = |name: &str| context.lookup(&format!("rtrace.{name}"));
        lookup(COMMAND)?;
        let sites = site_resources()
            .flat_map(|resource| SITE_LEAVES.map(|leaf| format!("site.{resource}.{leaf}")));
        let wanted = [COMMAND, GAPS]
            .into_iter()
            .chain(FIGURES)
            .chain(MAPPINGS)
            .chain(LEAKS)
            .map(str::to_owned);
        // No resource has every leaf, and an archive may lack any.
        let known = wanted.chain(sites).filter_map(|name| Some((lookup(&name).ok()?, name)));
        let (metrics, names) = known.unzip();
        Ok(Self { context, is_archive, names, metrics, last: Reading::default() })
    }

    fn read(&self) -> Result<Reading, client::Error> {
        let sample = self.context.fetch(&self.metrics)?;
        let values = sample.values.into_iter().map(HashMap::from_iter);
        let sites = site_resources().filter_map(|resource| {
            let stack = format!("site.{resource}.stack");
            let index = self.names.iter().position(|name| *name == stack)?;
            Some((resource, self.context.instances(self.metrics[index].indom).ok()?))
        });
        let time = sample.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(Reading {
            time: time.as_secs_f64(),
            values: self.names.iter().cloned().zip(values).collect(),
            sites: sites.collect(),
        })
    }
}

impl Source for Remote {
    /// An archive's records without a process are skipped, and its last reading stays.
    fn processes(&mut self) -> anyhow::Result<Vec<Process>> {
        loop {
            match self.read() {
                Ok(reading) if self.is_archive && reading.pids().next().is_none() => continue,
                Ok(reading) => self.last = reading,
                Err(client::Error::Pcp { code: pcp::Code::END_OF_ARCHIVE, .. }) => {}
                Err(error) => return Err(error.into()),
            }
            return Ok(self.last.pids().map(|pid| self.last.process(pid)).collect());
        }
    }

    fn verdicts(&self) -> Vec<String> {
        let ([summary, secondary, time_left], last) = (LEAKS, &self.last);
        let all = last.values.get(summary).into_iter().flat_map(HashMap::keys).copied();
        let mut main: Vec<_> = all.filter(|&id| last.number(secondary, id) == 0).collect();
        main.sort_by(|&a, &b| {
            last.real(time_left, a).total_cmp(&last.real(time_left, b)).then(a.cmp(&b))
        });
        main.into_iter().map(|id| last.text(summary, id)).collect()
    }

    fn sites(&mut self, pid: u32) -> Vec<Site> {
        let (owner, mut sites) = (format!("{pid:06}/"), Vec::new());
        for (resource, instances) in &self.last.sites {
            let count = format!("site.{resource}.alloc.count");
            let own = instances.iter().filter(|instance| instance.name.starts_with(&owner));
            let present = own.filter(|instance| self.last.get(&count, instance.id).is_some());
            let custom = |id| self.last.text(&format!("site.{resource}.resource"), id);
            let mut lines = BTreeMap::<_, Vec<_>>::new();
            for instance in present {
                lines.entry((custom(instance.id), line_of(instance))).or_default().push(instance);
            }
            sites.extend(lines.values().map(|instances| self.last.line(resource, instances)));
        }
        sites.sort_by(|a, b| a.figures.by_interest(&b.figures));
        sites
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_escaped_once() {
        assert_eq!(shown(r"a\\b\xff"), r"a\\b\xff");
        assert_eq!(shown("\x1b[2J"), r"\x1b[2J");
    }
}
