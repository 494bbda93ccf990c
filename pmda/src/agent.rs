//! Answers pmcd: joins the catalog's metrics to the model's figures.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use pcp::pmda::{Agent, Client, Help, Subject, Values};
use pcp::{Desc, InDom, Instance, Pmid};
use serde_json::{Map, json};

use crate::catalog::{Catalog, Fact, Members, Source};
use crate::model::{Custom, Model, Needs};

pub struct Rtrace {
    pub catalog: Catalog,
    pub model: Model,
}

/// An instance, by the parts of its name.
#[derive(Default)]
struct Member<'a> {
    id: i32,
    pid: Option<i32>,
    command: Option<&'a str>,
    program: Option<&'a str>,
    custom: Option<&'a Custom>,
}

impl Member<'_> {
    fn name(&self) -> String {
        let owner = self.pid.map(|pid| format!("{pid:06}")).or(self.program.map(str::to_owned));
        match (owner, self.custom, self.command) {
            (Some(owner), Some(custom), _) => format!("{owner}/{}", custom.name),
            (None, Some(custom), _) => custom.name.clone(),
            (Some(pid), None, Some(command)) => format!("{pid} {command}"),
            (owner, None, _) => owner.unwrap_or_default(),
        }
    }

    fn labels(&self) -> String {
        let labels = [
            ("pid", self.pid.map(|pid| json!(pid))),
            ("program", self.program.map(|program| json!(program))),
            ("resource", self.custom.map(|custom| json!(custom.name))),
        ];
        let present = labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        json!(present.collect::<Map<_, _>>()).to_string()
    }
}

impl Rtrace {
    fn members(&self, members: Members) -> Vec<Member<'_>> {
        let processes = self.model.processes().map(|(pid, process)| {
            let (command, program) = (Some(&*process.command), Some(&*process.program));
            (Member { id: pid, pid: Some(pid), command, program, custom: None }, &process.customs)
        });
        let programs = self.model.programs().map(|(name, program)| {
            let member = Member { id: program.id, program: Some(name), ..Member::default() };
            (member, &program.sums.customs)
        });
        fn customs<'a>(
            owners: impl Iterator<Item = (Member<'a>, &'a Vec<Custom>)>,
        ) -> Vec<Member<'a>> {
            let each = owners.flat_map(|(owner, customs)| {
                customs.iter().map(move |it| Member { id: it.id, custom: Some(it), ..owner })
            });
            each.collect()
        }
        match members {
            Members::Processes => processes.map(|it| it.0).collect(),
            Members::Programs => programs.map(|it| it.0).collect(),
            Members::ProcessCustoms => customs(processes),
            Members::ProgramCustoms => customs(programs),
            Members::TotalCustoms => {
                customs([(Member::default(), &self.model.total().customs)].into_iter())
            }
        }
    }

    fn current_members(&mut self, indom: InDom) -> Option<Vec<Member<'_>>> {
        let members = self.catalog.members(indom)?;
        self.model.refresh(needs_of_members(members));
        Some(self.members(members))
    }
}

fn needs_of_members(members: Members) -> Needs {
    match members {
        Members::Processes | Members::Programs => Needs::default(),
        Members::ProcessCustoms => Needs { counts: true, ..Needs::default() },
        Members::ProgramCustoms | Members::TotalCustoms => Needs { sums: true, ..Needs::default() },
    }
}

fn add(values: &mut Values, instance: i32, fact: Fact) {
    match fact {
        Fact::Number(number) => values.number(instance, number),
        Fact::Text(text) => values.text(instance, &text),
    }
}

impl Agent for Rtrace {
    fn describe(&self, pmid: Pmid) -> Option<Desc> {
        self.catalog.metric(pmid).map(|metric| metric.desc)
    }

    fn help(&self, subject: Subject) -> Option<Help> {
        match subject {
            Subject::Metric(pmid) => self.catalog.metric(pmid).map(|metric| metric.help.clone()),
            Subject::InDom(indom) => self.catalog.members(indom).map(Members::help),
        }
    }

    fn labels(&self, subject: Subject) -> Option<String> {
        let Subject::Metric(pmid) = subject else { return None };
        let resource = self.catalog.resource_of_cluster(pmid)?;
        Some(json!({ "resource": resource.info()?.name }).to_string())
    }

    fn instances(&mut self, _: Client, indom: InDom) -> Option<Vec<Instance>> {
        let members = self.current_members(indom)?;
        Some(members.iter().map(|it| Instance { id: it.id, name: it.name() }).collect())
    }

    fn instance_labels(&mut self, _: Client, indom: InDom) -> Vec<(i32, String)> {
        let members = self.current_members(indom).unwrap_or_default();
        members.iter().map(|member| (member.id, member.labels())).collect()
    }

    fn refresh(&mut self, pmids: &[Pmid]) {
        let mut needs = Needs::default();
        for metric in pmids.iter().filter_map(|&pmid| self.catalog.metric(pmid)) {
            match metric.source {
                Source::Process(..) | Source::Ledger(_) => needs.counts = true,
                Source::Custom(Members::ProcessCustoms, _) => needs.counts = true,
                Source::Program(..) | Source::Total(..) | Source::Custom(..) => needs.sums = true,
                Source::Kernel(_) => needs.status = true,
                Source::EachProgram(_) | Source::Host(_) => {}
            }
        }
        self.model.refresh(needs);
    }

    fn fetch(&self, _: Client, pmid: Pmid, values: &mut Values) {
        let (Some(metric), model) = (self.catalog.metric(pmid), &self.model) else { return };
        match metric.source {
            Source::Process(resource, leaf) => {
                for (pid, process) in model.processes() {
                    if let Some(counts) = process.snapshot.counts(resource) {
                        values.number(pid, counts.get(leaf));
                    }
                }
            }
            Source::Program(resource, leaf) => {
                for (_, program) in model.programs() {
                    if let Some(value) = program.sums.built_in(resource).get(leaf) {
                        values.number(program.id, value);
                    }
                }
            }
            Source::Total(resource, leaf) => {
                let value = model.total().built_in(resource).get(leaf);
                values.number(Instance::NONE, value.unwrap_or(0));
            }
            Source::Custom(members, leaf) => {
                for custom in self.members(members).iter().filter_map(|member| member.custom) {
                    if let Some(value) = custom.figures.get(leaf) {
                        values.number(custom.id, value);
                    }
                }
            }
            Source::Ledger(fact) => {
                model.processes().for_each(|(pid, process)| add(values, pid, fact(process)));
            }
            Source::Kernel(fact) => {
                for (pid, process) in model.processes() {
                    process.status.iter().for_each(|status| add(values, pid, fact(status)));
                }
            }
            Source::EachProgram(fact) => {
                model.programs().for_each(|(_, it)| add(values, it.id, fact(&it.sums)));
            }
            Source::Host(fact) => add(values, Instance::NONE, fact(model)),
        }
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.model.wakeup()
    }

    fn timeout(&self) -> Duration {
        self.model.timeout()
    }

    fn work(&mut self) {
        self.model.update();
    }
}
