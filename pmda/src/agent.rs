//! Answers pmcd: joins the catalog's metrics to the model's figures.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use pcp::pmda::{Agent, Client, Help, Subject, Values};
use pcp::{Code, Desc, InDom, Instance, Pmid, Value};
use resource::{Level, env};

use crate::catalog::{Asks, Catalog, Fact, Members, Scope, Setting, Source};
use crate::labels::Labels;
use crate::largest::{self, Largest};
use crate::model::{Custom, Group, Model, Needs};
use crate::profile::{Aspect, HostProfile};
use crate::sites::View;
use crate::{kills, leaks};

pub struct Rtrace {
    pub catalog: Catalog,
    pub model: Model,
    pub profile: HostProfile,
    pub largest: Largest,
    /// Whether the names of sites are only for their process's user and root.
    pub private_names: bool,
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

    fn labels(&self, model: &Model) -> String {
        let resource = self.custom.map(|custom| custom.name.as_str());
        let (pid, program, container) = (self.pid, self.program, model.container(self.pid));
        Labels { pid, program, container, resource, ..Labels::default() }.to_json()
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
                customs.iter().map(move |custom| Member {
                    id: custom.id,
                    custom: Some(custom),
                    ..owner
                })
            });
            each.collect()
        }
        match members {
            Members::Processes => processes.map(|entry| entry.0).collect(),
            Members::Programs => programs.map(|entry| entry.0).collect(),
            Members::ProcessCustoms => customs(processes),
            Members::ProgramCustoms => customs(programs),
            Members::Sites(_)
            | Members::Profile(_)
            | Members::Leaks
            | Members::Kills
            | Members::Lines(_) => Vec::new(),
            Members::TotalCustoms => {
                customs([(Member::default(), &self.model.total().customs)].into_iter())
            }
        }
    }

    /// Brings an instance domain up to date.
    fn current(&mut self, indom: InDom) -> Option<Members> {
        let members = self.catalog.members(indom)?;
        self.model.refresh(needs_of_members(members));
        if let Members::Sites(group) = members {
            self.model.refresh_sites(&[group]);
        }
        if let Members::Lines(resource) = members
            && !self.largest.is_fresh(resource)
        {
            self.model.refresh_sites(&[largest::group(resource)]);
            self.largest.update(&self.model, resource);
        }
        self.profile.refresh();
        Some(members)
    }

    /// The profile mixes the code of all users, so where names are private it is root's.
    fn sees_profile(&self, client: Client) -> bool {
        !self.private_names || client.acts_for(0)
    }

    fn leaks(&self, client: Client) -> leaks::View<'_> {
        leaks::View { model: &self.model, client, private: self.private_names }
    }

    fn sites(&self, group: Group, client: Client) -> View<'_> {
        View { model: &self.model, group, client, private: self.private_names }
    }
}

fn needs_of_members(members: Members) -> Needs {
    match members {
        Members::Processes
        | Members::Programs
        | Members::Profile(_)
        | Members::Leaks
        | Members::Kills => Needs::default(),
        Members::ProcessCustoms | Members::Sites(_) | Members::Lines(_) => {
            Needs { counts: true, ..Needs::default() }
        }
        Members::ProgramCustoms | Members::TotalCustoms => Needs { sums: true, ..Needs::default() },
    }
}

fn add(values: &mut Values, instance: i32, fact: Fact) {
    match fact {
        Fact::Number(number) => values.number(instance, number),
        Fact::Signed(number) => values.signed(instance, number),
        Fact::Absent => {}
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
        Some(Labels { resource: Some(resource.info()?.name), ..Labels::default() }.to_json())
    }

    fn instances(&mut self, client: Client, indom: InDom) -> Option<Vec<Instance>> {
        let instance = |member: &Member| Instance { id: member.id, name: member.name() };
        Some(match self.current(indom)? {
            Members::Sites(group) => self.sites(group, client).instances(),
            Members::Leaks => self.leaks(client).instances(),
            Members::Kills => kills::instances(&self.model),
            Members::Lines(it) => self.largest.instances(it, client, self.private_names),
            Members::Profile(part) => self.profile.instances(part, self.sees_profile(client)),
            members => self.members(members).iter().map(instance).collect(),
        })
    }

    fn instance_labels(&mut self, client: Client, indom: InDom) -> Vec<(i32, String)> {
        match self.current(indom) {
            Some(Members::Sites(group)) => self.sites(group, client).labels(),
            Some(Members::Lines(resource)) => self.largest.labels(resource),
            Some(Members::Kills) => kills::labels(&self.model),
            Some(Members::Leaks) => self.leaks(client).labels(),
            Some(Members::Profile(part)) => self.profile.labels(part, self.sees_profile(client)),
            Some(members) => self
                .members(members)
                .iter()
                .map(|member| (member.id, member.labels(&self.model)))
                .collect(),
            None => Vec::new(),
        }
    }

    fn refresh(&mut self, pmids: &[Pmid]) {
        let (mut needs, mut groups, mut lines) = (Needs::default(), Vec::new(), Vec::new());
        for metric in pmids.iter().filter_map(|&pmid| self.catalog.metric(pmid)) {
            match metric.source {
                Source::Process(..) | Source::Ledger(_) | Source::Control(_) => needs.counts = true,
                Source::Site(group, _) => {
                    needs.counts = true;
                    groups.push(group);
                }
                Source::Line(resource) => {
                    needs.counts = true;
                    groups.push(largest::group(resource));
                    lines.push(resource);
                }
                Source::Custom(Members::ProcessCustoms, _) => needs.counts = true,
                Source::Program(..) | Source::Total(..) | Source::Custom(..) => needs.sums = true,
                Source::Profile(_) => self.profile.refresh(),
                Source::Kernel(_) | Source::Together(Asks::Status, _) => needs.status = true,
                Source::Heap(_) | Source::Together(Asks::Heaps, _) => {
                    (needs.status, needs.heaps) = (true, true)
                }
                Source::Survey(topic, _) | Source::Together(Asks::Topic(topic), _) => {
                    needs.topics[topic as usize] = true;
                }
                Source::Growth { scope: Scope::Process, .. } => needs.counts = true,
                Source::Growth { .. } => needs.sums = true,
                Source::EachProgram(_) | Source::Host(_) | Source::Watched => {}
                Source::Leak(_) | Source::Kill(_) => {}
            }
        }
        self.model.refresh(needs);
        groups.dedup();
        if !groups.is_empty() {
            self.model.refresh_sites(&groups);
        }
        lines.into_iter().for_each(|resource| self.largest.update(&self.model, resource));
    }

    fn fetch(&self, client: Client, pmid: Pmid, values: &mut Values) {
        let (Some(metric), model) = (self.catalog.metric(pmid), &self.model) else { return };
        match metric.source {
            Source::Process(resource, leaf) => {
                for (pid, counts) in model.counts(resource) {
                    values.number(*pid, counts.get(leaf));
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
            Source::Ledger(fact) | Source::Survey(_, fact) | Source::Heap(fact) => {
                for (pid, process) in model.processes() {
                    if values.wants(pid) {
                        add(values, pid, fact(process));
                    }
                }
            }
            Source::Kernel(fact) => {
                for (pid, process) in model.processes() {
                    process
                        .status
                        .iter()
                        .for_each(|status| add(values, pid, fact(status, model.users())));
                }
            }
            Source::Together(_, fact) => {
                let mut all: Vec<_> = model.processes().map(|(_, process)| process).collect();
                if metric.desc.indom == InDom::NULL {
                    return add(values, Instance::NONE, fact(&all));
                }
                all.sort_by_key(|&process| &process.summed_as);
                for (name, program) in model.programs() {
                    let own = &all[all.partition_point(|it| *it.summed_as < *name)..];
                    let own = &own[..own.partition_point(|it| it.summed_as == name)];
                    add(values, program.id, fact(own));
                }
            }
            Source::Control(setting) => {
                for (pid, process) in model.processes() {
                    match setting {
                        Setting::Level => values.text(pid, process.snapshot.level.name()),
                        Setting::SampleBytes => values.number(pid, process.snapshot.sample_bytes),
                    }
                }
            }
            Source::Site(group, detail) => self.sites(group, client).fetch(detail, values),
            Source::Line(resource) => self.largest.fetch(resource, values),
            Source::Leak(aspect) => self.leaks(client).fetch(aspect, values),
            Source::Kill(aspect) => kills::fetch(model, aspect, client, self.private_names, values),
            Source::Growth { scope, resource, in_bytes } => {
                leaks::each_growth(model, scope, resource, |id, growth| {
                    values.real(id, if in_bytes { growth.bytes } else { growth.count });
                });
            }
            Source::Watched => {
                model
                    .programs()
                    .for_each(|(name, it)| values.real(it.id, model.leaks().watched(name)));
            }
            Source::Profile(aspect) => {
                self.profile.fetch(aspect, self.sees_profile(client), values)
            }
            Source::EachProgram(fact) => {
                model
                    .programs()
                    .for_each(|(_, program)| add(values, program.id, fact(&program.sums)));
            }
            Source::Host(fact) => add(values, Instance::NONE, fact(model)),
        }
    }

    fn store(&mut self, client: Client, pmid: Pmid, pid: i32, value: Value) -> Result<(), Code> {
        let setting = match self.catalog.metric(pmid).map(|metric| metric.source) {
            Some(Source::Control(setting)) => setting,
            Some(Source::Profile(Aspect::Frequency)) if client.acts_for(0) => {
                let Value::Unsigned(frequency) = value else { return Err(Code::BAD_STORE) };
                return self.profile.set_frequency(frequency);
            }
            _ => return Err(Code::PERMISSION),
        };
        self.model.refresh(Needs::default());
        let ledger = self.model.ledger(pid).ok_or(Code::INST)?;
        if !ledger
            .owner()
            .and_then(|owner| owner.status())
            .is_some_and(|status| client.acts_for(status.uid.effective))
        {
            return Err(Code::PERMISSION);
        }
        let stored = match (setting, value) {
            (Setting::Level, Value::Text(name)) => {
                let level =
                    Level::from_name(name.as_bytes()).filter(|&level| level != Level::Trace);
                ledger.set_level(level.ok_or(Code::BAD_STORE)?)
            }
            (Setting::SampleBytes, Value::Unsigned(mean @ 1..=env::MAX_SAMPLE_BYTES)) => {
                ledger.set_sample_bytes(mean)
            }
            _ => return Err(Code::BAD_STORE),
        };
        stored.map_err(|error| {
            log::warn!("cannot write to the ledger of process {pid}: {error}");
            Code::PERMISSION
        })
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.model.wakeup()
    }

    fn timeout(&self) -> Duration {
        self.model.timeout()
    }

    fn work(&mut self) {
        self.model.work();
    }
}
