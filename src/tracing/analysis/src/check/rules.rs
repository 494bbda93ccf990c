//! What the gate holds processes to, and which processes.

use bstr::ByteSlice;
use suppressions::Suppression;
use suppressions::baseline::KnownLeak;
use trace::{Absence, Catalog, End, Image, Missing, Origin, Verdict};

use super::limit::{Limit, Stage};
use crate::report::sites_of;
use crate::sites::SiteFigures;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Each holds for every process. With none on lost blocks, no block may be lost.
    pub limits: Vec<Limit>,
    /// The sites that do not count.
    pub suppressions: Vec<Suppression>,
    /// The lines that do not.
    pub baseline: Vec<KnownLeak>,
    /// Whether all the lines that are found are known leaks too.
    pub makes_baseline: bool,
    /// The names of the programs to check, in which `*` is anything. With none, all are.
    pub only: Vec<String>,
    /// Whether a process other than the first may be killed, be left running, or make no ledger.
    pub allow_killed: bool,
    /// Whether the figures of processes that pass are not wanted.
    pub is_brief: bool,
}

pub fn is_named(image: &Image, name: &str) -> bool {
    let first = image.start.command.split(|&byte| byte == 0).next().unwrap_or_default();
    [&image.start.name, text::base_name(first)].iter().any(|program| is_program(program, name))
}

fn is_program(program: &[u8], name: &str) -> bool {
    text::pattern::matches(&[b"^", text::base_name(name.as_bytes()), b"$"].concat(), program)
}

impl Rules {
    /// Whether nothing is asked of a process that has lost nothing.
    pub fn ask_only_for_leaks(&self) -> bool {
        self.is_brief && self.limits.iter().all(|it| it.stage == Stage::Lost)
    }

    /// Not if every image has been scanned and has lost nothing, which is all that is asked.
    pub(super) fn needs_events(&self, catalog: &Catalog) -> bool {
        let is_clean = |image: &Image| match image.scan {
            Some(_) => image.verdicts.iter().all(|run| run.verdict == Verdict::Reachable),
            None => matches!(image.end, Some((_, End::Exec))),
        };
        !(self.ask_only_for_leaks() && catalog.images().iter().all(is_clean))
    }

    /// Whether a check can pass without these images. One whose ledger went unread may have run
    /// anything, so no rule covers it.
    pub(super) fn excuses(&self, missing: &Missing) -> bool {
        let is_chosen = self.only.is_empty()
            || missing.name.is_empty()
            || self.only.iter().any(|name| is_program(&missing.name, name));
        missing.absence != Absence::Unread && (self.allow_killed || !is_chosen)
    }
}

/// Whether GoogleTest started an image to see it die: by `exec`, or by `fork` alone.
pub fn is_death_test(catalog: &Catalog, image: &Image, sites: &[SiteFigures]) -> bool {
    let prepares_one = |figures: &SiteFigures| {
        let mut calls = catalog.source_stack(figures.site.stack);
        calls.any(|call| call.location.function.contains_str(b"DeathTestFactory::Create"))
    };
    image.start.command.contains_str(b"\0--gtest_internal_run_death_test=")
        || matches!(image.start.origin, Origin::Fork(Some(parent))
            if sites_of(sites, parent).iter().any(prepares_one))
}
