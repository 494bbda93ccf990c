//! A verdict, and its words.

use ledger::layout::Interpreter;
use ledgers::Snapshot;
use resource::Resource;
use serde::{Deserialize, Serialize};
use text::{duration, escape, size};

use crate::Pair;

/// A resource, as all processes of a program know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// One from the table, or `custom.NAME`.
    pub name: String,
    pub is_sized: bool,
}

impl Subject {
    /// Its row, unless the program declared it.
    pub fn built_in(&self) -> Option<Resource> {
        Resource::from_name(&self.name)
    }

    /// What is counted, in the plural.
    pub fn unit(&self) -> String {
        let declared = || escape(self.name.trim_start_matches(Resource::CUSTOM_PREFIX).as_bytes());
        let info = self.built_in().and_then(Resource::info);
        info.map_or_else(|| declared() + " objects", |info| info.unit.into())
    }
}

/// The line that leaks, in texts that are safe to print.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Such as `load_row db.c:17`.
    pub name: String,
    /// The calls of the stack that has gained most, innermost first, and the few that matter most.
    pub stack: Vec<String>,
    pub excerpt: Vec<String>,
    /// A thing that it holds, or nothing.
    pub example: String,
    /// Whether the heap's allocator made the call for itself.
    pub is_by_allocator: bool,
    /// Whether CPython made it, for an arena of its own allocator.
    pub is_arena: bool,
}

/// The limit that a leak will meet first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deadline {
    /// Such as `its limit of 1,024 descriptors`.
    pub limit: String,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    /// Any bytes.
    pub program: Vec<u8>,
    /// The user whose ledgers it comes from.
    pub uid: u32,
    pub resource: Subject,
    /// Tells it from the other verdicts on a program of that name and that resource, past ones too.
    pub number: u64,
    /// By [`crate::now`].
    pub began: f64,
    /// The seconds for which it has held.
    pub duration: f64,
    pub place: Option<Place>,
    /// In a second.
    pub growth: Pair,
    /// What its line holds, or with no line what the program does.
    pub live: Pair,
    /// How many processes hold that, and the one that grows fastest.
    pub processes: u64,
    pub pid: Option<u32>,
    pub deadline: Option<Deadline>,
    /// The resource and number of the verdict of which this is a by-product, as the heap block of
    /// a stream is of its descriptor.
    pub follows: Option<(String, u64)>,
    /// What would give a better answer.
    pub advice: Option<String>,
}

/// So much a second, in the unit of time that gives a readable number.
pub fn rate(each_second: f64, is_bytes: bool) -> String {
    let least = if is_bytes { 100.0 } else { 0.5 };
    let units = [(1.0, "s"), (60.0, "min"), (3600.0, "h")];
    let unit = units.into_iter().find(|unit| each_second * unit.0 >= least);
    let (seconds, unit) = unit.unwrap_or((86_400.0, "day"));
    match each_second * seconds {
        amount if is_bytes => format!("{}/{unit}", size(amount.round() as u64)),
        amount @ ..9.95 => format!("{amount:.1}/{unit}"),
        amount => format!("{}/{unit}", text::count(amount.round() as u64)),
    }
}

impl Verdict {
    /// `PROGRAM/RESOURCE/N`, with the names made safe by `escape`.
    pub fn id(&self, escape: impl Fn(&[u8]) -> String) -> String {
        format!(
            "{}/{}/{}",
            escape(&self.program),
            escape(self.resource.name.as_bytes()),
            self.number
        )
    }

    /// Whether its bytes say more than its count.
    pub fn is_in_bytes(&self) -> bool {
        let is_thread = self.resource.built_in() == Some(Resource::THREAD);
        self.resource.is_sized && !is_thread && self.growth.bytes > 0.0
    }

    /// Such as `2.0 KiB/s` or `1.5/min`.
    pub fn rate(&self) -> String {
        let in_bytes = self.is_in_bytes();
        rate(if in_bytes { self.growth.bytes } else { self.growth.count }, in_bytes)
    }

    /// Such as `db leaks heap blocks at 2.0 KiB/s`.
    pub fn headline(&self) -> String {
        format!("{} leaks {} at {}", escape(&self.program), self.resource.unit(), self.rate())
    }

    /// Such as `meets its limit of 1,024 descriptors in 17 min`.
    pub fn outlook(&self) -> Option<String> {
        let Deadline { limit, seconds } = self.deadline.as_ref()?;
        Some(match seconds {
            ..0.5 => format!("has met {limit}"),
            _ => format!("meets {limit} in {}", duration(*seconds)),
        })
    }

    /// All of it in one line, which names its place only if `with_place`.
    pub fn summary(&self, with_place: bool) -> String {
        let place = self.place.as_ref().filter(|_| with_place);
        let place = place.map(|place| format!(" from {}", place.name));
        let outlook = self.outlook().map(|outlook| format!("; {outlook}"));
        let advice = self.advice.as_ref().map(|advice| format!("; {advice}"));
        [Some(self.headline()), place, outlook, advice].into_iter().flatten().collect()
    }

    /// Whether it may be on the arenas in which Python keeps its small objects. Whichever line needs
    /// an object when the last arena is full maps the next, so there may be no line to name.
    pub(crate) fn may_be_arenas(&self) -> bool {
        self.resource.built_in() == Some(Resource::MAPPING_ANON)
            && self.place.as_ref().is_none_or(|it| it.is_arena)
    }

    /// The advice for a verdict on a process in this state.
    pub(crate) fn advice_for(&self, snapshot: &Snapshot) -> Option<String> {
        let is_off = snapshot.interpreter == Interpreter::Known
            && snapshot.counts(Resource::PYTHON).is_none();
        match self.may_be_arenas() && is_off {
            true => Some("these may be the arenas of Python's small objects: restart it with -e default,python".into()),
            false => snapshot.python_limit().map(|limit| limit.to_string()),
        }
    }

    /// The seconds until it meets a limit, or infinity.
    pub fn time_left(&self) -> f64 {
        self.deadline.as_ref().map_or(f64::INFINITY, |deadline| deadline.seconds)
    }

    /// Whether this may be a by-product of a verdict on `other` at the same line. A descriptor is
    /// what runs out first, and a heap block is part of nearly everything.
    pub(crate) fn may_follow(&self, other: &Self) -> bool {
        let (own, theirs) = (self.resource.built_in(), other.resource.built_in());
        if own == Some(Resource::MAPPING_ANON) {
            let is_allocators = self.place.as_ref().is_some_and(|place| place.is_by_allocator);
            return is_allocators && theirs == Some(Resource::MEMORY)
                || self.may_be_arenas() && theirs == Some(Resource::PYTHON);
        }
        // The line is the same, and the library function after the comma need not be.
        let line = |it: &Self| Some(naming::without_callee(&it.place.as_ref()?.name).to_owned());
        let is_block = |resource| matches!(resource, Some(Resource::MEMORY | Resource::PYTHON));
        let is_part = match own {
            // A list of small objects grows with them, and a large array has a small object for its head.
            _ if is_block(own) && is_block(theirs) => {
                return own != theirs
                    && self.growth.bytes < other.growth.bytes
                    && self.place.is_some()
                    && line(self) == line(other);
            }
            Some(Resource::MEMORY | Resource::PYTHON) => other.deadline.is_some(),
            Some(Resource::STREAM | Resource::SHM_FD | Resource::SHM_OBJECT) => {
                theirs == Some(Resource::FD)
            }
            Some(Resource::ATTACHMENT) => theirs == Some(Resource::SEGMENT),
            _ => false,
        };
        let is_small = !is_block(own) || self.growth.bytes <= MAX_PART * other.growth.count;
        is_part
            && is_small
            && if self.place.is_some() { line(self) == line(other) } else { self.keeps_step(other) }
    }

    /// Whether it gains a few objects for each of the other's.
    fn keeps_step(&self, other: &Self) -> bool {
        (0.75..=4.0).contains(&(self.growth.count / other.growth.count))
    }
}

/// The most heap bytes that come with one of another resource: a stream's buffer, or a directory's.
const MAX_PART: f64 = 65536.0;
