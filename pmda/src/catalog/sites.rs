//! The metrics of call sites, made from the resource table.

use pcp::pmda::Help;
use pcp::{Semantics, Type, Units};
use resource::{Leaf, Resource, Rule, Stage};

use super::counts::{Family, families};
use super::{Entry, Measure, Scope, Source, TEXT, real, whole, wrap};
use crate::model::{Group, Owners};

/// What a metric tells of a site.
#[derive(Clone, Copy)]
pub enum Detail {
    Figure(Leaf),
    GrowthCount,
    GrowthBytes,
    GrowthScore,
    LineCount,
    LineBytes,
    LineStacks,
    Stack,
    Function,
    Kind,
    Example,
    Resource,
}

/// An item's number, name, measure, detail and two help texts.
type Row = (u32, &'static str, Measure, Detail, String, String);

pub fn groups() -> impl Iterator<Item = Group> {
    [Owners::Processes, Owners::Programs].into_iter().flat_map(|owners| {
        families().into_iter().map(move |family| Group { owners, resource: family.resource })
    })
}

pub fn help(group: Group) -> Help {
    let (owner, key) = match group.owners {
        Owners::Processes => ("process", "PID"),
        Owners::Programs => ("program", "PROGRAM"),
    };
    let resource =
        group.resource.and_then(Resource::info).map_or("custom resource", |info| info.name);
    let full = format!(
        "The largest and the fastest-growing call sites of each {owner}, and the heaviest site of \
         each leading line. Each is named {key}/HASH and then its innermost call in the program's \
         own code. {key}/other has what found no room for a site of its own."
    );
    Help { brief: format!("{resource} call sites of each {owner}"), full: wrap(&full) }
}

pub fn all() -> Vec<Entry> {
    let mut entries = Vec::new();
    for owners in [Owners::Processes, Owners::Programs] {
        for family in families() {
            let group = Group { owners, resource: family.resource };
            let rows = figures(owners, &family)
                .chain(growth(&family))
                .chain(line(&family))
                .chain(texts(&family));
            entries.extend(rows.map(|(item, name, measure, detail, brief, full)| Entry {
                scope: Scope::of_sites(owners),
                group: family.number(),
                item,
                name: format!("{}.{name}", family.name),
                measure,
                source: Source::Site(group, detail),
                brief,
                full,
            }));
        }
    }
    entries
}

fn figures(owners: Owners, family: &Family) -> impl Iterator<Item = Row> {
    let leaves =
        family.shape.leaves().filter(|leaf| matches!(leaf.stage(), Stage::Alloc | Stage::Live));
    leaves.map(move |leaf| {
        let (semantics, verb) = match leaf.stage() {
            Stage::Alloc => (Semantics::COUNTER, "acquired at"),
            _ => (Semantics::INSTANT, "held now from"),
        };
        let (units, of) =
            if leaf.in_bytes() { (Units::BYTES, "bytes of ") } else { (Units::COUNT, "") };
        let method = match family.resource.is_some_and(Resource::is_sampled) {
            true => "An unbiased estimate, from one sample in every rtrace.control.sample_bytes.",
            false => "An exact figure.",
        };
        let extent = match (owners, leaf.stage()) {
            (Owners::Processes, _) => "",
            (_, Stage::Alloc) => "It keeps what processes did that ended while it was an instance.",
            _ => "The sum is over running processes.",
        };
        (
            leaf as u32,
            leaf.name(),
            Measure(Type::U64, semantics, units),
            Detail::Figure(leaf),
            format!("{of}{} {verb} each call site", family.unit),
            format!("{method} It covers what was acquired at level sample. {extent}"),
        )
    })
}

fn growth(family: &Family) -> impl Iterator<Item = Row> {
    const RATE: &str = "How fast the live figure rises. It is 0 until growth.score reaches 1, so \
        a site that only swings, that has stopped growing, or whose program does not grow, has none.";
    const SCORE: &str = "The lasting rise of the live figure, as a multiple of what the site's \
        own sampling and turnover could explain. From 1 on, the site is held to grow. It stays \
        below 1 while the total of its program does not rise.";
    let unit = family.unit;
    let count = format!("{unit} a site gains per second");
    let bytes = format!("bytes of {count}");
    let score = format!("certainty that a site gains {unit}");
    let rows = [
        (32, "growth.count", real(Units::COUNT_A_SECOND), Detail::GrowthCount, count, RATE.into()),
        (33, "growth.bytes", real(Units::BYTES_A_SECOND), Detail::GrowthBytes, bytes, RATE.into()),
        (34, "growth.score", real(Units::NONE), Detail::GrowthScore, score, SCORE.into()),
    ];
    let shape = family.shape;
    let applies = move |row: &Row| shape.sized || !matches!(row.3, Detail::GrowthBytes);
    rows.into_iter().filter(move |row| shape.rule != Rule::Flow && applies(row))
}

fn line(family: &Family) -> impl Iterator<Item = Row> {
    const FULL: &str = "The sum over every stack that has the site's line, also those that are not \
        instances. Sites of one line have the same value, so do not add them up.";
    let count = format!("{} held from each site's line", family.unit);
    let bytes = format!("bytes of {count}");
    let stacks = format!("stacks through which a site's line holds {}", family.unit);
    let rows = [
        (36, "line.count", whole(Units::COUNT), Detail::LineCount, count, FULL.into()),
        (37, "line.bytes", whole(Units::BYTES), Detail::LineBytes, bytes, FULL.into()),
        (38, "line.stacks", whole(Units::COUNT), Detail::LineStacks, stacks, FULL.into()),
    ];
    let shape = family.shape;
    let applies = move |row: &Row| shape.sized || !matches!(row.3, Detail::LineBytes);
    rows.into_iter().filter(move |row| shape.rule != Rule::Flow && applies(row))
}

fn texts(family: &Family) -> impl Iterator<Item = Row> {
    let has_examples = !family.resource.is_some_and(Resource::is_sampled);
    let rows = [
        (
            40,
            "stack",
            Detail::Stack,
            true,
            "stack",
            "Its calls, innermost first, separated by \" <- \". A call without a name has its \
             library, build id and offset in the file. Names can come some seconds late.",
        ),
        (
            41,
            "function",
            Detail::Function,
            true,
            "wrapped function",
            "The function that the innermost frame calls.",
        ),
        (
            42,
            "kind",
            Detail::Kind,
            has_examples,
            "kind",
            "Such as file, socket or pipe, or an object's class. Empty if it is not known.",
        ),
        (
            43,
            "example",
            Detail::Example,
            has_examples,
            "example",
            "The path, name or peer of one that it still holds, if that has one.",
        ),
        (
            44,
            "resource",
            Detail::Resource,
            family.resource.is_none(),
            "custom resource",
            "The name that it was declared with.",
        ),
    ];
    rows.into_iter().filter(|row| row.3).map(|(item, name, detail, _, what, full)| {
        let brief = format!("{what} of each call site of {}", family.unit);
        (item, name, TEXT, detail, brief, full.into())
    })
}
