//! The result of the leak gate.

mod entry;
mod github;
mod html;
mod json;
mod junit;
mod sarif;

use std::io::{self, Write};
use std::path::Path;

use analysis::SiteNames;
use analysis::check::{
    BASELINE_HEADER, Check, Doubt, Excess, KnownLeak, LeakingLine, Outcome, Rules, Stage,
};
use analysis::sites::SiteFigures;
use naming::Grouping;
use trace::{Catalog, End, ImageId};

use crate::{report, scan, warning};
use text::{count, counted, escape, size};

/// A check and what is needed to put it into words.
pub struct View<'a> {
    pub check: &'a Check,
    pub rules: &'a Rules,
    pub catalog: &'a Catalog,
    pub names: &'a SiteNames<'a>,
    /// That of `--group`.
    pub grouping: Option<Grouping>,
    /// The top of the project's source tree, to which the files for CI make paths relative.
    pub root: &'a Path,
}

/// What is wrong with the resources of a group.
fn state(stage: Stage, figures: &SiteFigures) -> &'static str {
    match stage {
        Stage::Lost if figures.scanned.is_consequence() => "lost through other blocks",
        Stage::Lost => "lost",
        Stage::Live => "never released",
        Stage::Peak => "held at the peak",
    }
}

impl View<'_> {
    fn report(&self, is_json: bool) -> report::View<'_> {
        let grouping = Grouping::or_default(self.grouping, is_json);
        report::View::new(&self.check.report, self.names, grouping)
    }

    fn title(&self, image: ImageId) -> String {
        self.catalog.image(image).title().to_string()
    }

    fn metric(&self, excess: &Excess) -> String {
        let resource = self.catalog.image(excess.image).resource_name(excess.resource);
        format!("{}.{}", escape(&resource), excess.limit.leaf())
    }

    fn doubt(&self, doubt: &Doubt) -> String {
        match *doubt {
            Doubt::Trace(ref fault) => warning::describe(fault, self.catalog),
            Doubt::NoProgram(ref name) => format!("no program named {name:?} was traced"),
            Doubt::NotCounted(ref limit) => format!(
                "no process counts {}.{}; -e loads more modules",
                limit.resource,
                limit.leaf()
            ),
            Doubt::Obstacle(image, obstacle) => {
                format!("{}: {}", self.title(image), scan::obstacle(obstacle))
            }
            Doubt::Suppressions(image, ref fault) => format!("{}: {fault}", self.title(image)),
            Doubt::NoExit(image) => {
                let cause = match self.catalog.image(image).end.map(|end| end.1) {
                    Some(End::Signal(signal)) => format!("it was killed by signal {signal}"),
                    Some(End::Detach) | None => "it was still running at the end".into(),
                    Some(End::Exit(_)) => {
                        "it ended by a raw system call that ptrace could not catch, or became a program that is not traced"
                            .into()
                    }
                    Some(_) => "it was killed, ended by a raw system call, or became a program \
                                that is not traced"
                        .into(),
                };
                format!("{}: {cause}", self.title(image))
            }
        }
    }

    /// Writes the first `top` groups of sites, with `depth` calls of each stack.
    pub fn write_sites(&self, out: &mut dyn Write, top: usize, depth: usize) -> io::Result<()> {
        let report = self.report(false);
        let pools = self.check.pool(report.text_grouper());
        for (&(stage, ref pooled), place) in pools.iter().zip(1..).take(top) {
            let figures = &pooled.total;
            let (site, image) = (figures.site, self.catalog.image(figures.site.image));
            let state = state(stage, figures);
            let shape = image.shape(site.resource);
            let amount = |figures: &SiteFigures| report::amount(stage.of(figures), shape);
            let resource = escape(&image.resource_name(site.resource));
            let start = format!("{place:3}. {resource} {state}: {}", amount(figures));
            report.write_group(out, &start, pooled, &amount, stage == Stage::Live, depth)?;
        }
        report::write_more(out, pools.len().saturating_sub(top), report.grouping)
    }

    /// What follows the sites, ending with the outcome. No list is longer than `top`, or 10.
    pub fn remarks(&self, top: usize) -> Vec<String> {
        let (check, top) = (self.check, top.max(10));
        let mut remarks = self.report(false).warnings();
        let mut add = |mut list: Vec<String>| {
            let more = list.len().saturating_sub(top);
            list.truncate(top);
            remarks.append(&mut list);
            remarks.extend((more > 0).then(|| format!("and {more} more of the kind")));
        };
        let unused =
            self.rules.suppressions.iter().zip(&check.uses.suppressions).filter(|it| *it.1 == 0);
        // Valgrind's files come with libraries, and have far more than one program needs.
        let (valgrinds, own): (Vec<_>, Vec<_>) =
            unused.map(|it| it.0).partition(|it| it.is_valgrinds());
        let by_file = valgrinds.chunk_by(|a, b| a.file == b.file).chain(own.chunks(1)).map(|all| {
            let (it, more) =
                (all[0], (all.len() > 1).then(|| format!(", and {} more", all.len() - 1)));
            format!(
                "{}:{}: unused suppression {}{}",
                it.file,
                it.line,
                it.text(),
                more.unwrap_or_default()
            )
        });
        add(by_file.collect());
        let gone = self.known_leaks().filter(|it| it.1 == 0);
        add(gone
            .map(|(it, _)| {
                format!(
                    "{}:{}: the known leak in {} was not found",
                    it.file,
                    it.line,
                    [&it.leak.function, &it.leak.file][usize::from(it.leak.function.is_empty())]
                )
            })
            .collect());
        add(self.doubts());
        let excesses = check.excesses.iter().map(|excess| {
            let figure = if excess.limit.is_size() { size } else { count };
            let (process, metric) = (self.title(excess.image), self.metric(excess));
            let (found, max) = (figure(excess.figure), figure(excess.limit.max));
            format!("{process}: {metric} is {found}, over the limit of {max}")
        });
        add(excesses.collect());
        remarks.push(self.summary());
        remarks
    }

    /// The entries of the baseline that was applied, with how much each has covered.
    fn known_leaks(&self) -> impl Iterator<Item = (&KnownLeak, u64)> {
        self.rules.baseline.iter().zip(self.check.uses.baseline.iter().copied())
    }

    fn summary(&self) -> String {
        let (check, uses) = (self.check, &self.check.uses);
        let outcome = match check.outcome() {
            Outcome::Passed => "check passed",
            Outcome::Failed => "check failed",
            Outcome::Unchecked => "check incomplete",
        };
        let mut text = format!("{outcome}: {} scanned", counted(check.scanned as u64, "process"));
        if !check.excused.is_empty() {
            text += &format!(", {} excused", check.excused.len());
        }
        let suppressed = uses.suppressions.iter().sum::<u64>() + uses.embedded;
        for (count, how) in
            [(suppressed, "suppressed"), (uses.baseline.iter().sum(), "in the baseline")]
        {
            if count > 0 {
                text += &format!(", {} {how}", counted(count, "allocation"));
            }
        }
        text
    }

    /// Writes a suppression for each line that fails the check and that one can cover.
    pub fn write_suppressions(&self, out: &mut dyn Write) -> io::Result<()> {
        for line in &self.check.blamed {
            line.entries().try_for_each(|leak| {
                writeln!(out, "# {} {leak}\n{}", suppressions::ONLY, line.suppression)
            })?;
        }
        Ok(())
    }

    /// Writes a baseline of all that leaks.
    pub fn write_baseline(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(BASELINE_HEADER.as_bytes())?;
        self.check
            .found
            .iter()
            .flat_map(LeakingLine::entries)
            .try_for_each(|leak| writeln!(out, "{leak}"))
    }
}
