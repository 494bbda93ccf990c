//! Verdicts and the summary of a watch, for people and as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use resource::Resource;
use serde::Serialize;
use summary::json::{self, Head};
use text::{Align, Table, count, counted, duration, escape, size};
use verdicts::{Pair, Verdict, WINDOW, rate};

use crate::journal::{Entry, Watched};
use crate::{Event, Journal};

/// How many programs the summary lists.
const MAX_LISTED: usize = 20;

fn held(verdict: &Verdict) -> String {
    let Pair { count: objects, bytes } = verdict.live;
    let is_estimate =
        verdict.place.is_some() && verdict.resource.built_in().is_some_and(Resource::is_sampled);
    let about = if is_estimate { "about " } else { "" };
    let amount = match verdict.is_in_bytes() {
        true => format!("{about}{}", size(bytes as u64)),
        false => count(objects as u64),
    };
    let place = match (verdict.processes, verdict.pid) {
        (1, Some(pid)) => format!(" in process {pid}"),
        (1, None) => String::new(),
        (processes, _) => format!(" in {}", counted(processes, "process")),
    };
    amount + &place
}

fn write_verdict(out: &mut dyn Write, verdict: &Verdict) -> io::Result<()> {
    writeln!(out, "{}", verdict.headline())?;
    match &verdict.place {
        Some(place) => {
            writeln!(out, "  from {}, which holds {}", place.name, held(verdict))?;
            place.excerpt.iter().try_for_each(|call| writeln!(out, "      {call}"))?;
            if !place.example.is_empty() {
                writeln!(out, "  such as {}", place.example)?;
            }
        }
        None => writeln!(out, "  from a line that is not known yet; it holds {}", held(verdict))?,
    }
    verdict.outlook().iter().try_for_each(|outlook| writeln!(out, "  it {outlook}"))?;
    verdict.advice.iter().try_for_each(|advice| writeln!(out, "  {advice}"))
}

pub fn write_event(out: &mut dyn Write, journal: &Journal, event: Event) -> io::Result<()> {
    write!(out, "after {}: ", duration(journal.seconds))?;
    match event {
        Event::Began(index) | Event::Named(index) => {
            write_verdict(out, &journal.entries[index].verdict)
        }
        Event::Daemon => {
            writeln!(out, "the command has ended; watching the processes that it has left")
        }
        Event::Ended(index) => {
            let Entry { verdict: Verdict { program, resource, place, .. }, has_exited, .. } =
                &journal.entries[index];
            let verb =
                if *has_exited { "has ended while it still gained" } else { "no longer gains" };
            let place = place.as_ref().map(|place| format!(" from {}", place.name));
            let (program, unit) = (escape(program), resource.unit());
            writeln!(out, "{program} {verb} {unit}{}", place.unwrap_or_default())
        }
    }
}

impl Journal {
    /// The programs that were watched for long enough to show a leak, the longest first.
    fn judged(&self) -> Vec<(&[u8], &Watched)> {
        let all = self.programs.iter().map(|((name, _), watched)| (&name[..], watched));
        let mut judged: Vec<_> = all.filter(|(_, watched)| !watched.slowest.is_empty()).collect();
        judged.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        judged
    }

    /// Why there could be no verdict at all, if that is so.
    fn blindness(&self) -> Option<String> {
        match (self.programs.is_empty(), self.judged().is_empty()) {
            (true, _) => {
                Some("no traced process was seen; start a program with `rtrace run`".into())
            }
            (_, true) => Some(format!(
                "no program was watched for the {WINDOW} s that a verdict needs; for a short command \
                 use `rtrace check`"
            )),
            _ => None,
        }
    }

    fn write_retentions(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut all: Vec<_> = self.retentions.programs.iter().collect();
        all.sort_by_key(|(_, it)| std::cmp::Reverse(it.usage.retained));
        let leaks = |name: &[u8]| {
            let mut verdicts = self.entries.iter().map(|entry| &entry.verdict);
            verdicts
                .any(|it| it.program == name && it.resource.built_in() == Some(Resource::MEMORY))
        };
        let said = all.iter().filter_map(|((name, _), it)| {
            Some((name, it, it.usage.retention(it.resident, leaks(name))?))
        });
        said.take(MAX_LISTED).try_for_each(|(name, it, words)| {
            writeln!(out, "\n{}: {words}\n  {}", escape(name), it.usage.remedy())
        })
    }

    /// What holds, what was watched, and the smallest leak that could have been seen.
    pub fn write_summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let watched = duration(self.seconds);
        if let Some(blindness) = self.blindness() {
            writeln!(out, "Nothing can be said after {watched}: {blindness}.")?;
            return self.write_retentions(out);
        }
        let holds = |entry: &&Entry| entry.holds() && entry.verdict.follows.is_none();
        let holding: Vec<_> = self.entries.iter().filter(holds).collect();
        let gap = if self.entries.is_empty() { "" } else { "\n" };
        match holding.len() {
            0 => writeln!(out, "{gap}No leak after {watched}.")?,
            leaks => writeln!(out, "{gap}{} after {watched}:", counted(leaks as u64, "leak"))?,
        }
        holding.iter().try_for_each(|entry| writeln!(out, "  {}", entry.verdict.summary(true)))?;
        if !holding.is_empty() {
            writeln!(
                out,
                "A cache that is still filling looks the same, and stops when it is full."
            )?;
        }
        self.write_retentions(out)?;
        writeln!(out, "\nThe smallest steady leak that would have shown:")?;
        let (left, right) = (Align::Left, Align::Right);
        let mut table = Table::new([
            ("program", left),
            ("processes", right),
            ("watched", right),
            ("heap", right),
            ("descriptors", right),
        ]);
        let judged = self.judged();
        for (name, watched) in judged.iter().take(MAX_LISTED) {
            let slowest = |resource| {
                let slowest = watched.slowest(resource);
                slowest.map_or("-".into(), |slowest| rate(slowest, resource == Resource::MEMORY))
            };
            let (processes, seconds) = (count(watched.processes as u64), duration(watched.seconds));
            table.push([
                escape(name),
                processes,
                seconds,
                slowest(Resource::MEMORY),
                slowest(Resource::FD),
            ]);
        }
        table.write(out, "  ")?;
        let (more, brief) =
            (judged.len().saturating_sub(MAX_LISTED), self.programs.len() - judged.len());
        if more > 0 {
            writeln!(out, "--json lists {} too.", counted(more as u64, "other program"))?;
        }
        if brief > 0 {
            writeln!(
                out,
                "{} ran too briefly for a verdict.",
                counted(brief as u64, "other program")
            )?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let warnings: Vec<_> = self.warnings.iter().cloned().chain(self.blindness()).collect();
        let programs = self.programs.iter().map(|((name, uid), watched)| ProgramJson {
            name: escape(name),
            uid: *uid,
            processes: watched.processes,
            watched: watched.seconds,
            smallest_leak: &watched.slowest,
            retained: self
                .retentions
                .programs
                .get(&(name.clone(), *uid))
                .map(|it| it.usage.retained),
        });
        let document = Document {
            head: Head::new(warnings.is_empty(), warnings),
            watched: self.seconds,
            verdicts: self.entries.iter().map(VerdictJson::new).collect(),
            programs: programs.collect(),
        };
        json::write(out, &document)
    }
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    watched: f64,
    verdicts: Vec<VerdictJson<'a>>,
    programs: Vec<ProgramJson<'a>>,
}

#[derive(Serialize)]
struct ProgramJson<'a> {
    name: String,
    uid: u32,
    processes: usize,
    watched: f64,
    smallest_leak: &'a BTreeMap<String, f64>,
    retained: Option<u64>,
}

#[derive(Serialize)]
struct VerdictJson<'a> {
    id: String,
    program: String,
    resource: &'a str,
    name: Option<&'a str>,
    holds: bool,
    began: f64,
    named: Option<f64>,
    ended: Option<f64>,
    growth: Pair,
    live: BTreeMap<&'static str, u64>,
    time_left: Option<f64>,
    limit: Option<&'a str>,
    pid: Option<u32>,
    follows: Option<String>,
    stack: &'a [String],
    example: Option<&'a str>,
    advice: Option<&'a str>,
}

impl<'a> VerdictJson<'a> {
    fn new(entry: &'a Entry) -> Self {
        let Entry { verdict, began, named, ended, .. } = entry;
        let (program, place) = (escape(&verdict.program), verdict.place.as_ref());
        let follows = verdict.follows.as_ref();
        Self {
            id: verdict.id(escape),
            follows: follows.map(|(resource, number)| {
                format!("{program}/{}/{number}", escape(resource.as_bytes()))
            }),
            program,
            resource: &verdict.resource.name,
            name: place.map(|place| &*place.name),
            holds: entry.holds(),
            began: *began,
            named: *named,
            ended: *ended,
            growth: verdict.growth,
            live: [("count", verdict.live.count as u64), ("bytes", verdict.live.bytes as u64)]
                .into(),
            time_left: verdict.deadline.as_ref().map(|deadline| deadline.seconds),
            limit: verdict.deadline.as_ref().map(|deadline| &*deadline.limit),
            pid: verdict.pid,
            stack: place.map_or(&[], |place| &place.stack),
            example: place.map(|place| &*place.example).filter(|example| !example.is_empty()),
            advice: verdict.advice.as_deref(),
        }
    }
}
