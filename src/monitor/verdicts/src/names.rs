//! The lines of the sites of programs that grow. Nothing is looked up for any other.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ledgers::{Ledger, Site};
use naming::{Grouping, Naming};
use processes::background::{Background, Limits};
use resource::Resource;
use sites::{Description, Lines, Namer, Reader};
use suppressions::Suppression;
use symbolizer::{Credentials, Symbolizer};

use crate::Place;
use crate::account::Line;

/// The longest that one ledger's new stacks are read for.
const READ_TIMEOUT: Duration = Duration::from_millis(10);
/// How many calls an excerpt of a stack has.
const EXCERPT: usize = 5;
/// The size of each of pymalloc's arenas is a multiple of this.
const ARENA_BYTES: u64 = 1 << 20;

pub struct Names {
    naming: Naming,
    suppressions: Vec<Suppression>,
    /// The lowest bit of a line's number tells whether the site is suppressed.
    lines: Lines,
    symbolizer: Symbolizer,
    /// Finding a process's rights can hang.
    searches: Background<Namer, Option<Credentials>>,
    credentials: HashMap<Namer, Credentials>,
}

fn is_about(suppression: &Suppression, resource: &str) -> bool {
    Resource::is_named(suppression.resources(), resource.as_bytes())
}

impl Names {
    pub fn new(naming: Naming, suppressions: Vec<Suppression>) -> Self {
        Self {
            naming,
            suppressions,
            lines: Lines::default(),
            symbolizer: Symbolizer::default(),
            searches: Background::new(Limits::QUICK),
            credentials: HashMap::new(),
        }
    }

    pub fn has_suppressions(&self, resource: &str) -> bool {
        self.suppressions.iter().any(|suppression| is_about(suppression, resource))
    }

    pub fn line(&self, uid: u32, hash: u64) -> Option<Line> {
        self.lines.of(uid, hash).map(|key| Line { key, is_suppressed: key & 1 != 0 })
    }

    /// Has the lines of these sites looked up, unless they are known.
    pub fn want<'a>(&mut self, ledger: &Ledger, sites: impl Iterator<Item = &'a Site>) {
        let mut found = None;
        let namer = || *found.get_or_insert_with(|| Namer::of(ledger));
        self.lines.read(ledger, sites, namer, Instant::now() + READ_TIMEOUT);
    }

    pub fn is_busy(&self) -> bool {
        self.searches.is_busy() || self.symbolizer.is_busy()
    }

    /// Takes in what has been found, and asks for the rest. It never waits.
    pub fn work(&mut self, is_live: impl Fn(u64) -> bool) {
        // An image that has ended may have left its pid to a process with other rights.
        for (namer, found) in self.searches.collect() {
            match found {
                Some(found) => _ = self.credentials.insert(namer, found),
                // Its rights have changed, so its stacks are read again with the new ones.
                None => self.lines.forget(|other| other == namer),
            }
        }
        self.credentials.retain(|namer, _| is_live(namer.serial));
        self.lines.grant(&self.credentials, &mut self.symbolizer);
        self.lines.namers().for_each(|namer| self.search(namer));
        self.symbolizer.work(Instant::now());
        let Self { naming, suppressions, .. } = self;
        self.lines.ask(&mut self.symbolizer, |resource, site| {
            let mut own = suppressions.iter().filter(|it| is_about(it, &site.resource)).peekable();
            // A suppression may match any frame, so it needs them all.
            let stack = site.stack.as_ref().filter(|it| own.peek().is_none() || it.is_final())?;
            let key = site.line_key(resource, naming)?;
            Some(key << 1 | u64::from(own.any(|it| it.matches(&site.function, stack.calls()))))
        });
        self.symbolizer.trim();
    }

    fn search(&self, namer: Namer) {
        self.searches.submit(namer.uid, namer, move || namer.credentials());
    }

    /// Makes room for more lines. `hashes` are those of the sites that are followed.
    pub fn trim(&mut self, hashes: impl Iterator<Item = u64>) {
        self.lines.trim(hashes);
    }

    pub fn end(&mut self, ledger: &Ledger) {
        let own = self.lines.namers().filter(|namer| namer.serial == ledger.serial());
        own.take(1).for_each(|namer| self.searches.cancel(&namer));
        self.lines.end(ledger);
    }

    /// Whether a process's sites can be named at once.
    pub fn has_rights(&self, ledger: &Ledger) -> bool {
        self.credentials.keys().any(|namer| namer.serial == ledger.serial())
    }

    /// A site in words, once its names are known.
    pub fn place(&mut self, ledger: &Ledger, hash: u64) -> Option<Place> {
        let namer = Namer::of(ledger)?;
        let Some(credentials) = self.credentials.get(&namer) else {
            self.search(namer);
            return None;
        };
        let site = ledger.sites().ok()?.into_iter().find(|site| site.hash == hash)?;
        let mut description: Description = Reader::new(ledger).describe(&site);
        let stack = description.stack.as_mut().filter(|stack| !stack.frames.is_empty())?;
        self.symbolizer.fill(credentials, stack);
        stack.is_named(&self.naming).then(|| Place {
            name: description.name(Grouping::Line, &self.naming),
            stack: description.stack_lines(&self.naming),
            excerpt: description.excerpt_lines(EXCERPT, &self.naming),
            example: description.example_text(),
            is_by_allocator: description.calls(&self.naming).is_by_allocator(),
            is_arena: site.live.bytes % ARENA_BYTES == 0
                && description.calls(&self.naming).is_by_interpreter(),
        })
    }
}
