//! What has been watched, and every verdict that has held.

use std::collections::{BTreeMap, BTreeSet};

use ledgers::Ledger;
use resource::{Gap, Resource};
use text::escape;
use verdicts::{Verdict, Watch, now};

use crate::retention::Retentions;

/// The most ended verdicts, programs and warnings that are kept. A watch may last for months.
pub(crate) const MAX_KEPT: usize = 1000;

/// Something to tell. A number is the index of a verdict among the journal's entries.
#[derive(Clone, Copy)]
pub enum Event {
    Began(usize),
    /// It had no line at first.
    Named(usize),
    Ended(usize),
    /// The command has ended, and the processes that it left are watched.
    Daemon,
}

/// A verdict as it last was, with its times in seconds since the watch began.
pub(crate) struct Entry {
    pub verdict: Verdict,
    pub began: f64,
    pub named: Option<f64>,
    pub ended: Option<f64>,
    /// Whether it ended only because its program did.
    pub has_exited: bool,
    /// Whether the user has been told. A by-product of another is not.
    is_told: bool,
}

impl Entry {
    /// Whether it held for as long as its program was watched.
    pub fn holds(&self) -> bool {
        self.ended.is_none() || self.has_exited
    }
}

/// A program, as it last was.
pub(crate) struct Watched {
    pub seconds: f64,
    pub processes: usize,
    /// The slowest steady leak of each resource that would have shown: of the heap in bytes a
    /// second, and of the rest in objects.
    pub slowest: BTreeMap<String, f64>,
}

pub struct Journal {
    start: f64,
    pub(crate) seconds: f64,
    pub(crate) entries: Vec<Entry>,
    /// By name and user.
    pub(crate) programs: BTreeMap<(Vec<u8>, u32), Watched>,
    pub(crate) warnings: BTreeSet<String>,
    pub(crate) retentions: Retentions,
}

fn is_same(a: &Verdict, b: &Verdict) -> bool {
    (&a.program, &a.resource, a.number) == (&b.program, &b.resource, b.number)
}

impl Journal {
    pub(crate) fn new() -> Self {
        let (entries, programs, warnings, retentions) = Default::default();
        Self { start: now(), seconds: 0.0, entries, programs, warnings, retentions }
    }

    pub fn has_leaks(&self) -> bool {
        self.entries.iter().any(Entry::holds)
    }

    /// What could not be counted.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter()
    }

    pub(crate) fn note_gaps(&mut self, ledger: &Ledger) {
        let warning = |gap: Gap| format!("{}: {}", escape(&ledger.image().program), gap.meaning());
        ledger.snapshot().gaps.iter().for_each(|gap| self.warn(warning(gap)));
    }

    fn warn(&mut self, warning: String) {
        match self.warnings.len() < MAX_KEPT || self.warnings.contains(&warning) {
            true => _ = self.warnings.insert(warning),
            false => self.note_full("warnings"),
        }
    }

    fn note_full(&mut self, things: &str) {
        self.warnings
            .insert(format!("there were more than {MAX_KEPT} {things}; some are left out"));
    }

    pub(crate) fn close(&mut self) {
        self.seconds = now() - self.start;
    }

    /// Takes the results of a round.
    pub(crate) fn update(&mut self, watch: &Watch) -> Vec<Event> {
        self.close();
        self.note_programs(watch);
        while self.entries.len() > MAX_KEPT
            && let Some(oldest) = self.entries.iter().position(|entry| entry.ended.is_some())
        {
            self.entries.remove(oldest);
            self.note_full("verdicts");
        }
        let (verdicts, time, mut events) = (watch.verdicts(), self.seconds, Vec::new());
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if entry.ended.is_none() && !verdicts.iter().any(|it| is_same(it, &entry.verdict)) {
                let Verdict { uid, program, .. } = &entry.verdict;
                entry.has_exited = !watch.programs().any(|it| (it.0, it.1) == (*uid, program));
                entry.ended = Some(time);
                events.extend(entry.is_told.then_some(Event::Ended(index)));
            }
        }
        for verdict in verdicts {
            let known = self.entries.iter().position(|entry| is_same(&entry.verdict, verdict));
            let index = known.unwrap_or_else(|| {
                let verdict = verdict.clone();
                self.entries.push(Entry {
                    verdict,
                    began: time,
                    named: None,
                    ended: None,
                    has_exited: false,
                    is_told: false,
                });
                self.entries.len() - 1
            });
            let entry = &mut self.entries[index];
            let is_named = entry.named.is_none() && verdict.place.is_some();
            entry.named = entry.named.or(is_named.then_some(time));
            entry.verdict = verdict.clone();
            if entry.is_told {
                events.extend(is_named.then_some(Event::Named(index)));
            } else if verdict.follows.is_none() {
                entry.is_told = true;
                events.push(Event::Began(index));
            }
        }
        events
    }

    fn note_programs(&mut self, watch: &Watch) {
        if watch.overflows > 0 {
            self.warnings.insert("there were too many programs to watch them all".into());
        }
        for (uid, name, program) in watch.programs() {
            let key = (name.to_vec(), uid);
            // A name that comes again, as a job's does, is shown by its longest run.
            let known = self.programs.get(&key).map(|known| known.seconds);
            if known.map_or(self.programs.len() < MAX_KEPT, |known| known <= program.watched()) {
                let slowest = program
                    .accounts()
                    .filter_map(|(it, account)| Some((it.name.clone(), account.slowest()?)));
                let (seconds, processes) = (program.watched(), program.processes());
                self.programs
                    .insert(key, Watched { seconds, processes, slowest: slowest.collect() });
            } else if known.is_none() {
                self.note_full("programs");
            }
        }
    }
}

impl Watched {
    pub fn slowest(&self, resource: Resource) -> Option<f64> {
        self.slowest.get(resource.info()?.name).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_of_warnings_says_so() {
        let mut journal = Journal::new();
        (0..1000).chain(0..1000).for_each(|number| journal.warn(number.to_string()));
        assert_eq!(journal.warnings().count(), 1000);
        (1000..2000).for_each(|number| journal.warn(number.to_string()));
        let others = Vec::from_iter(journal.warnings().filter(|it| it.parse::<u32>().is_err()));
        assert_eq!(others, ["there were more than 1000 warnings; some are left out"]);
        assert_eq!(journal.warnings().count(), 1001);
    }
}
