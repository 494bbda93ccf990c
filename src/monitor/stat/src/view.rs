//! A report as tables and as JSON.

use std::io::{self, Write};

use launch::ProcessImage;
use naming::Naming;
use resource::Resource;
use serde::Serialize;
use sites::SiteStat;
use summary::ProcessJson;
use summary::json::{self, Head, Streamed};
use text::size;

use crate::killed::{self, EndJson};
use crate::report::summarize;
use crate::{ProcessStat, StatReport, site};

/// A report and what is needed to put it into words.
pub struct View<'a> {
    pub report: &'a StatReport,
    pub naming: &'a Naming,
}

impl View<'_> {
    /// Writes the tables of each process.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, member) in self.report.tree.members.iter().enumerate() {
            let process = summarize(member);
            let end = member.details.end.as_ref().map(|end| format!(" {}", end.describe()));
            let gap = if index > 0 { "\n" } else { "" };
            writeln!(out, "{gap}{}{}", process.title(), end.unwrap_or_default())?;
            process.write_figures(out)?;
            site::write_text(out, &member.details.sites, self.report.wanted.grouping, self.naming)?;
            write_residence(out, &member.details)?;
        }
        summary::write_left_out(out, self.report.left_out)?;
        let is_estimated = |stat: &&ProcessStat| {
            stat.snapshot.sample_bytes > 1 && stat.sites.iter().any(SiteStat::is_sampled)
        };
        match self.report.tree.members.iter().map(|member| &member.details).find(is_estimated) {
            Some(stat) if stat.snapshot.adapts => writeln!(
                out,
                "\n~ is an estimate, from one sample in about {}, or less in a quiet program; \
                 --sample-bytes sets that",
                size(resource::env::DEFAULT_SAMPLE_BYTES)
            ),
            Some(stat) => writeln!(
                out,
                "\n~ is an estimate, from one sample in about {}; --sample-bytes takes more",
                size(stat.snapshot.sample_bytes)
            ),
            None => Ok(()),
        }
    }

    /// Writes a row for each killed process.
    pub fn write_list(&self, out: &mut dyn Write) -> io::Result<()> {
        killed::write_list(out, self.report, self.naming)
    }

    /// Writes the document with every process and its sites.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let tree = &self.report.tree;
        let members = || tree.members.iter().enumerate();
        let process = |(image, member): (usize, &ProcessImage<ProcessStat>)| ImageJson {
            process: summarize(member).to_json(),
            image,
            end: member.details.end.as_ref().map(|end| end.to_json(&member.image.program)),
        };
        let sites = || {
            members().flat_map(|(image, member)| {
                let sites = member.details.sites.iter();
                sites.map(move |site| {
                    site::to_json(
                        member.image.pid.get(),
                        image,
                        site,
                        self.report.wanted.grouping,
                        self.naming,
                    )
                })
            })
        };
        let mut head = Head::new(tree.is_complete(), &tree.warnings);
        head.warnings.extend(self.report.remarks().map(|warning| warning.to_string()));
        let document =
            Document { head, processes: members().map(process).collect(), sites: Streamed(sites) };
        json::write_lines(out, &document)
    }
}

/// Says why resident memory is far from the live heap, if it is.
fn write_residence(out: &mut dyn Write, stat: &ProcessStat) -> io::Result<()> {
    let (Some(usage), Some(resident)) = (stat.usage, stat.resident) else { return Ok(()) };
    if let Some(words) = usage.retention(resident.total(), false) {
        writeln!(out, "\n  {words}\n  {}", usage.remedy())?;
    }
    let live = stat.snapshot.counts(Resource::MEMORY).map_or(0, |counts| counts.live().bytes);
    usage.absence(live).iter().try_for_each(|words| writeln!(out, "\n  {words}"))
}

#[derive(Serialize)]
struct Document<Sites> {
    #[serde(flatten)]
    head: Head,
    processes: Vec<ImageJson>,
    sites: Sites,
}

#[derive(Serialize)]
struct ImageJson {
    #[serde(flatten)]
    process: ProcessJson,
    image: usize,
    #[serde(flatten)]
    end: Option<EndJson>,
}
