//! Answers requests about call sites, and keeps their names from clients that may not see them.

use pcp::Instance;
use pcp::pmda::{Client, Values};
use text::escape;

use crate::catalog::Detail;
use crate::labels::Labels;
use crate::model::{ExportedSite, ExportedSites, Group, Model};

/// The sites of one instance domain, as one client sees them.
pub struct View<'a> {
    pub model: &'a Model,
    pub group: Group,
    pub client: Client,
    /// Whether names, stacks and examples are only for the owner and root.
    pub private: bool,
}

impl<'a> View<'a> {
    fn entries(&self) -> impl Iterator<Item = (&'a ExportedSites, &'a ExportedSite)> {
        let exports = self.model.sites().exports(self.group.owners).into_iter();
        let entries = exports
            .flat_map(|exported| exported.entries.iter().map(move |entry| (exported, entry)));
        entries.filter(|(_, entry)| self.group.has(entry.resource))
    }

    fn may_see(&self, entry: &ExportedSite) -> bool {
        !self.private || self.client.acts_for(entry.uid)
    }

    pub fn instances(&self) -> Vec<Instance> {
        let shown = |entry, Instance { id, name }: &Instance| {
            let key = name.split(' ').next().filter(|_| !self.may_see(entry));
            Instance { id: *id, name: key.unwrap_or(name).to_owned() }
        };
        self.entries()
            .flat_map(|(_, entry)| entry.instances().map(move |one| shown(entry, one)))
            .collect()
    }

    pub fn labels(&self) -> Vec<(i32, String)> {
        let each = self.entries().flat_map(|(exported, entry)| {
            let (pid, container) = (exported.pid, self.model.container(exported.pid));
            let labels =
                Labels { pid, program: Some(&exported.program), container, ..Labels::default() };
            entry.instances().map(move |instance| (instance.id, labels.to_json()))
        });
        each.collect()
    }

    pub fn fetch(&self, detail: Detail, values: &mut Values) {
        for (_, entry) in self.entries() {
            let Some(id) =
                entry.instance().map(|instance| instance.id).filter(|&id| values.wants(id))
            else {
                continue;
            };
            let (site, growth) = (&entry.description, entry.figures.growth);
            match detail {
                Detail::Figure(leaf) if !site.shape.has(leaf) => {}
                Detail::Figure(leaf) => values.number(id, entry.figures.get(leaf)),
                Detail::GrowthCount => values.real(id, growth.count),
                Detail::GrowthBytes => values.real(id, growth.bytes),
                Detail::GrowthScore => values.real(id, growth.score),
                Detail::LineCount => values.number(id, entry.line.figures.live.count),
                Detail::LineBytes => values.number(id, entry.line.figures.live.bytes),
                Detail::LineStacks => values.number(id, entry.line.stacks),
                Detail::Resource => {
                    let name = site
                        .resource
                        .strip_prefix(resource::Resource::CUSTOM_PREFIX)
                        .unwrap_or_default();
                    values.text(id, &escape(name.as_bytes()));
                }
                _ if !self.may_see(entry) => {}
                Detail::Stack => {
                    values.text(id, &site.stack_lines(self.model.naming()).join(" <- "))
                }
                Detail::Function => values.text(id, &escape(&site.function)),
                Detail::Kind => values.text(id, &escape(&site.example().kind)),
                Detail::Example => values.text(id, &escape(&site.example().text)),
            }
        }
    }
}
