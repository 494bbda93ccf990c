//! The few lines that hold most of a resource on the whole host.
//!
//! The sites of ten programs are a hundred instances or more, and they come and go. These fit the
//! legend of a chart, and cost a scrape or an archive the same on any host.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use pcp::Instance;
use pcp::pmda::{Client, Values};
use resource::Resource;

use crate::labels::Labels;
use crate::model::names::Ids;
use crate::model::{Group, Model, Owners};

/// The resources that have such lines.
pub const RESOURCES: [Resource; 2] = [Resource::MEMORY, Resource::FD];
const LINES: usize = 8;
/// How long after a fetch a client may take to ask for the names of what it got.
const FRESH: Duration = Duration::from_secs(5);

/// The sites from which the lines of a resource are chosen.
pub fn group(resource: Resource) -> Group {
    Group { owners: Owners::Programs, resource: Some(resource) }
}

/// A site, and what its whole line holds.
#[derive(Clone)]
struct Candidate {
    program: String,
    hash: u64,
    line: String,
    /// The user who may see its name when names are private.
    uid: u32,
    held: u64,
}

#[derive(Default)]
struct Chosen {
    ids: Ids,
    at: Option<Instant>,
    /// The largest first.
    lines: Vec<(i32, Candidate)>,
}

impl Chosen {
    fn choose(&mut self, mut candidates: Vec<Candidate>) {
        // A line is followed by one of its sites, so it keeps its id when its name comes late.
        let id_of = |site: &Candidate| {
            let same = |old: &Candidate| old.hash == site.hash || old.line == site.line;
            self.lines.iter().find(|(_, old)| old.program == site.program && same(old))
        };
        candidates.retain(|site| site.held > 0);
        let mut ranked: Vec<_> =
            candidates.into_iter().map(|site| (id_of(&site).map(|old| old.0), site)).collect();
        // A newcomer must be larger by a quarter, or lines of one size would take turns.
        ranked.sort_by_key(|(id, site)| Reverse(site.held.saturating_mul(4 + id.is_some() as u64)));

        let mut lines: Vec<(i32, Candidate)> = Vec::new();
        for (id, site) in ranked {
            let is_repeat =
                |(_, it): &(_, Candidate)| it.program == site.program && it.line == site.line;
            if lines.len() < LINES && !lines.iter().any(is_repeat) {
                let id = id.filter(|&id| lines.iter().all(|line| line.0 != id));
                let id =
                    id.unwrap_or_else(|| self.ids.take(&format!("{}/{}", site.program, site.line)));
                lines.push((id, site));
            }
        }
        let gone = self.lines.iter().filter(|old| lines.iter().all(|line| line.0 != old.0));
        gone.for_each(|old| self.ids.release(old.0));
        (self.lines, self.at) = (lines, Some(Instant::now()));
    }
}

#[derive(Default)]
pub struct Largest(HashMap<Resource, Chosen>);

impl Largest {
    /// Chooses anew, once the sites of its [`group`] are up to date.
    pub fn update(&mut self, model: &Model, resource: Resource) {
        let mut candidates = Vec::new();
        for exported in model.sites().exports(Owners::Programs) {
            for entry in exported.entries.iter().filter(|entry| entry.resource == resource) {
                let Some((_, label)) = entry.instance().and_then(|it| it.name.split_once(' '))
                else {
                    continue;
                };
                let live = entry.line.figures.live;
                candidates.push(Candidate {
                    program: exported.program.clone(),
                    hash: entry.hash,
                    line: naming::without_callee(label).to_owned(),
                    uid: entry.uid,
                    held: if resource == Resource::MEMORY { live.bytes } else { live.count },
                });
            }
        }
        self.0.entry(resource).or_default().choose(candidates);
    }

    /// Whether the lines were chosen so lately that a request for their names should get those.
    pub fn is_fresh(&self, resource: Resource) -> bool {
        let chosen = self.0.get(&resource).filter(|chosen| !chosen.lines.is_empty());
        chosen.and_then(|chosen| chosen.at).is_some_and(|at| at.elapsed() < FRESH)
    }

    fn lines(&self, resource: Resource) -> impl Iterator<Item = &(i32, Candidate)> {
        self.0.get(&resource).into_iter().flat_map(|chosen| &chosen.lines)
    }

    /// With `private` names, a line is only for its user and root.
    pub fn instances(&self, resource: Resource, client: Client, private: bool) -> Vec<Instance> {
        let instance = |(id, site): &(i32, Candidate)| {
            let key = format!("{}/{id:08x}", site.program);
            let may_see = !private || client.acts_for(site.uid);
            Instance { id: *id, name: if may_see { format!("{key} {}", site.line) } else { key } }
        };
        self.lines(resource).map(instance).collect()
    }

    pub fn labels(&self, resource: Resource) -> Vec<(i32, String)> {
        let labels = |program| Labels { program: Some(program), ..Labels::default() }.to_json();
        self.lines(resource).map(|(id, site)| (*id, labels(&site.program))).collect()
    }

    pub fn fetch(&self, resource: Resource, values: &mut Values) {
        self.lines(resource).for_each(|(id, site)| values.number(*id, site.held));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(hash: u64, line: &str, held: u64) -> Candidate {
        Candidate { program: "app".into(), hash, line: line.into(), uid: 0, held }
    }

    fn names(chosen: &Chosen) -> String {
        chosen.lines.iter().map(|(_, site)| &*site.line).collect()
    }

    #[test]
    fn a_line_is_one_instance_and_keeps_its_id_when_its_name_or_its_sites_change() {
        let mut chosen = Chosen::default();
        chosen.choose(vec![site(1, "app+0x10", 5), site(2, "app+0x20", 3), site(3, "empty", 0)]);
        let id = chosen.lines[0].0;
        for sites in [vec![site(1, "f", 8), site(2, "f", 8)], vec![site(4, "f", 9)]] {
            chosen.choose(sites);
            assert_eq!((names(&chosen).as_str(), chosen.lines[0].0), ("f", id));
        }
    }

    #[test]
    fn only_a_clearly_larger_line_displaces_one() {
        let with_newcomer = |held| {
            let old = "abcdefgh".chars().zip(0..).map(|(it, n)| site(n, &it.to_string(), 107 - n));
            old.chain([site(9, "N", held)]).collect()
        };
        let mut chosen = Chosen::default();
        for (held, expected) in [(1, "abcdefgh"), (120, "abcdefgh"), (200, "Nabcdefg")] {
            chosen.choose(with_newcomer(held));
            assert_eq!(names(&chosen), expected);
        }
    }
}
