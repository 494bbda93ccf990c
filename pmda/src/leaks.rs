//! Answers requests about verdicts and trends, and keeps lines from clients that may not see them.

use pcp::Instance;
use pcp::pmda::{Client, Values};
use resource::Resource;
use verdicts::{Pair, Place, Verdict};

use crate::catalog::{LeakAspect, Scope};
use crate::labels::Labels;
use crate::model::names::{escape, inert};
use crate::model::{Leak, Model};

/// The verdicts, as one client sees them.
pub struct View<'a> {
    pub model: &'a Model,
    pub client: Client,
    /// Whether lines, stacks and examples are only for the owner and root.
    pub private: bool,
}

impl View<'_> {
    fn place<'v>(&self, verdict: &'v Verdict) -> Option<&'v Place> {
        verdict.place.as_ref().filter(|_| !self.private || self.client.acts_for(verdict.uid))
    }

    pub fn instances(&self) -> Vec<Instance> {
        let instance = |Leak { id, key, verdict }: &Leak| {
            let line =
                self.place(verdict).map(|place| format!(" {}", place.name.replace('"', "'")));
            Instance { id: *id, name: key.clone() + &line.unwrap_or_default() }
        };
        self.model.leaks().all.iter().map(instance).collect()
    }

    pub fn labels(&self) -> Vec<(i32, String)> {
        let labels = |Leak { id, verdict, .. }: &Leak| {
            let (program, resource) =
                (escape(&verdict.program), escape(verdict.resource.name.as_bytes()));
            let (program, resource) = (Some(&*program), Some(&*resource));
            let container = self.model.container(verdict.pid.map(|pid| pid.cast_signed()));
            (*id, Labels { program, container, resource, ..Labels::default() }.to_json())
        };
        self.model.leaks().all.iter().map(labels).collect()
    }

    pub fn fetch(&self, aspect: LeakAspect, values: &mut Values) {
        for &Leak { id, ref verdict, .. } in &self.model.leaks().all {
            let of_place =
                |text: fn(&Place) -> String| self.place(verdict).map(text).unwrap_or_default();
            let summary = || verdict.summary(self.place(verdict).is_some());
            match aspect {
                LeakAspect::GrowthCount => values.real(id, verdict.growth.count),
                LeakAspect::GrowthBytes => values.real(id, verdict.growth.bytes),
                LeakAspect::LiveCount => values.number(id, verdict.live.count as u64),
                LeakAspect::LiveBytes => values.number(id, verdict.live.bytes as u64),
                LeakAspect::Duration => values.real(id, verdict.duration),
                LeakAspect::TimeLeft => values.real(id, verdict.time_left()),
                LeakAspect::Secondary => values.number(id, verdict.follows.is_some().into()),
                LeakAspect::Limit => {
                    values.text(id, verdict.deadline.as_ref().map_or("", |it| &it.limit))
                }
                LeakAspect::Line => values.text(id, &of_place(|place| place.name.clone())),
                LeakAspect::Stack => values.text(id, &of_place(|place| place.stack.join(" <- "))),
                LeakAspect::Example => values.text(id, &of_place(|place| place.example.clone())),
                LeakAspect::Summary => values.text(id, &summary()),
                LeakAspect::Alert => values.text(id, &inert(&summary())),
            }
        }
    }
}

/// Gives `add` each instance that counts a resource, or each custom one, with its growth.
pub fn each_growth(
    model: &Model,
    scope: Scope,
    resource: Option<Resource>,
    mut add: impl FnMut(i32, Pair),
) {
    if scope == Scope::Process {
        for (pid, process) in model.processes() {
            match resource {
                Some(it) if process.snapshot.counts(it).is_some() => {
                    add(pid, process.growth(Ok(it)))
                }
                Some(_) => {}
                None => {
                    process.customs.iter().for_each(|it| add(it.id, process.growth(Err(&it.name))))
                }
            }
        }
        return;
    }
    for (name, program) in model.programs() {
        let growth = |resource| model.leaks().growth(name, resource);
        match resource {
            Some(it) if program.sums.built_in(it).is_counted() => add(program.id, growth(Ok(it))),
            Some(_) => {}
            None => program.sums.customs.iter().for_each(|it| add(it.id, growth(Err(&it.name)))),
        }
    }
}
