//! The figures of each process and resource, as `stat` and `report` show them.

use std::collections::HashMap;
use std::io::{self, Write};

use ledger::killed::Causes;
use resource::{Amount, Counts, Gaps, Leaf, Requested, Shape};

use serde::Serialize;
use text::{Align, ProcessName, Table, count, counted, escape, signed, size};

use crate::json::Metrics;

/// One process image.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    /// Its parent's process id, or 0 if that is unknown.
    pub ppid: u32,
    /// The program's name.
    pub name: Vec<u8>,
    /// What could not be counted.
    pub gaps: Gaps,
    /// Whether the agent came when it was running, so that what it inherited is an estimate.
    pub is_attached: bool,
    /// Its resources. Text leaves out those that it never used.
    pub rows: Vec<Row>,
    /// Further metrics by their JSON keys. A key that ends in `bytes` is a size. Text leaves out zeroes.
    pub extra: Vec<(String, i64)>,
    /// What the kernel says of it.
    pub kernel: Vec<KernelFigure>,
}

/// A count or a limit from the kernel, or its difference from the agent's count.
#[derive(Clone, Copy, Debug)]
pub struct KernelFigure {
    /// Its key in JSON.
    pub key: &'static str,
    pub value: i64,
    /// What text says of it, if it is not zero. Without this it is in JSON alone.
    pub meaning: Option<&'static str>,
}

/// A member of a document's `processes`.
#[derive(Debug, Serialize)]
pub struct ProcessJson {
    pid: u32,
    ppid: u32,
    name: String,
    pub metrics: Metrics,
    gaps: Vec<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    attached: bool,
}

/// What is known of why a process ended with no exit.
#[derive(Debug, Serialize)]
pub struct KilledJson {
    out_of_memory: bool,
    leaking: bool,
}

impl From<Causes> for KilledJson {
    fn from(Causes { out_of_memory, leaking }: Causes) -> Self {
        Self { out_of_memory, leaking }
    }
}

/// The figures of one resource.
#[derive(Clone, Debug)]
pub struct Row {
    /// The start of its JSON keys: a name from the resource table, or `custom.NAME`.
    pub resource: Vec<u8>,
    /// Which figures it has.
    pub shape: Shape,
    pub counts: Counts,
    /// The sizes that the program asked for, where they are known. Text leads with them.
    pub requested: Option<Requested>,
}

impl Row {
    /// A row without requested sizes.
    pub fn new(resource: impl Into<Vec<u8>>, shape: Shape, counts: Counts) -> Self {
        Self { resource: resource.into(), shape, counts, requested: None }
    }

    /// The requested size that goes with a size leaf.
    fn requested(&self, leaf: Leaf) -> Option<u64> {
        let requested = self.requested?;
        match leaf {
            Leaf::AllocBytes => Some(requested.alloc),
            Leaf::FreeBytes => Some(requested.free),
            Leaf::LiveBytes => Some(requested.live),
            Leaf::PeakBytes => Some(requested.peak),
            _ => None,
        }
    }
}

/// The columns of the table, and whether a zero in each is worth showing.
const COLUMNS: [(&str, Leaf, bool); 11] = [
    ("live", Leaf::LiveCount, true),
    ("size", Leaf::LiveBytes, true),
    ("peak", Leaf::PeakCount, true),
    ("size", Leaf::PeakBytes, true),
    ("allocated", Leaf::AllocCount, true),
    ("size", Leaf::AllocBytes, true),
    ("released", Leaf::FreeCount, true),
    ("inherited", Leaf::InheritedCount, false),
    ("failed", Leaf::FailCount, false),
    ("refs", Leaf::RefCount, false),
    ("unrefs", Leaf::UnrefCount, false),
];

impl Process {
    /// Its name and pid, such as `app (pid 42)`.
    pub fn title(&self) -> String {
        ProcessName::new(&self.name, self.pid).to_string()
    }

    /// Writes what goes under the title: the table, the further metrics and the gaps.
    pub fn write_figures(&self, out: &mut dyn Write) -> io::Result<()> {
        let headings = COLUMNS.map(|(title, ..)| (title, Align::Right));
        let mut table = Table::new([("resource", Align::Left)].into_iter().chain(headings));
        let used = || self.rows.iter().filter(|row| row.counts != Counts::default());
        for row in used() {
            let granted = |leaf| Some(row.counts.get(leaf));
            let leading = |leaf| row.requested(leaf).or(granted(leaf));
            let first = cells(escape(&row.resource), row.shape, leading);
            let differs = first != cells(escape(&row.resource), row.shape, granted);
            table.push(first);
            if differs {
                let sizes = |leaf: Leaf| granted(leaf).filter(|_| leaf.in_bytes());
                table.push(cells("  as granted".into(), row.shape, sizes));
            }
        }
        table.write(out, "  ")?;
        if used().next().is_none() {
            writeln!(out, "  no resources were counted")?;
        }

        let mut extra = Table::new([("", Align::Left), ("", Align::Right), ("", Align::Left)]);
        for figure in self.kernel.iter().filter(|figure| figure.value != 0) {
            if let Some(meaning) = figure.meaning {
                extra.push([figure.key.into(), signed(figure.value, count), meaning.into()]);
            }
        }
        for (key, value) in self.extra.iter().filter(|extra| extra.1 != 0) {
            extra.push([
                key.clone(),
                signed(*value, if key.ends_with("bytes") { size } else { count }),
                String::new(),
            ]);
        }
        extra.write(out, "  ")?;
        if self.is_attached {
            writeln!(
                out,
                "  attached: live heap is an estimate of what it held then, plus the exact change since"
            )?;
        }
        self.gaps.iter().try_for_each(|gap| writeln!(out, "  warning: {}", gap.meaning()))
    }

    pub fn to_json(&self) -> ProcessJson {
        let mut metrics = Metrics::new();
        for row in &self.rows {
            let resource = escape(&row.resource);
            for leaf in row.shape.leaves() {
                let key = format!("{resource}.{}", leaf.name());
                metrics.insert(key.clone(), row.counts.get(leaf).into());
                if let (Some(bytes), Some(stem)) = (row.requested(leaf), key.strip_suffix("bytes"))
                {
                    metrics.insert(format!("{stem}requested"), bytes.into());
                }
            }
        }
        metrics.extend(self.kernel.iter().map(|figure| (figure.key.into(), figure.value.into())));
        metrics.extend(self.extra.iter().map(|(key, value)| (key.clone(), (*value).into())));
        let gaps = self.gaps.iter().map(|gap| gap.name()).collect();
        let (name, attached) = (escape(&self.name), self.is_attached);
        ProcessJson { pid: self.pid, ppid: self.ppid, name, metrics, gaps, attached }
    }
}

/// Up to this many processes, text shows each.
const FEW: usize = 10;

/// Which processes text shows. Of many, that is the first of each program, and the one that holds
/// most of each resource beyond what it inherited, so that no program's worst leak is left out.
pub fn shown(processes: &[Process]) -> Vec<bool> {
    let mut is_shown = vec![processes.len() <= FEW; processes.len()];
    let mut leaders = HashMap::new();
    for (index, process) in processes.iter().enumerate() {
        is_shown[index] |= process.gaps != Gaps::default();
        let held = process.rows.iter().map(|Row { resource, counts, .. }| {
            let Amount { count, bytes } = counts.live().saturating_sub(counts.inherited);
            (Some(resource), (bytes, count))
        });
        for (resource, held) in held.filter(|&(_, held)| held != (0, 0)).chain([(None, (0, 0))]) {
            let leader = leaders.entry((&process.name, resource)).or_insert((held, index));
            if held > leader.0 {
                *leader = (held, index);
            }
        }
    }
    leaders.values().for_each(|&(_, index)| is_shown[index] = true);
    is_shown
}

/// Says how many processes were not shown, if any.
pub fn write_left_out(out: &mut dyn Write, number: usize) -> io::Result<()> {
    if number == 0 {
        return Ok(());
    }
    let number = counted(number as u64, "more process");
    writeln!(out, "\nand {number} of these programs, holding no more; --all shows each")
}

fn cells(name: String, shape: Shape, figure: impl Fn(Leaf) -> Option<u64>) -> Vec<String> {
    let figures = COLUMNS.map(|(_, leaf, show_zero)| {
        let value = figure(leaf).filter(|&value| shape.has(leaf) && (show_zero || value != 0));
        value.map(if leaf.in_bytes() { size } else { count }).unwrap_or_default()
    });
    [name].into_iter().chain(figures).collect()
}

#[cfg(test)]
mod tests {
    use resource::{Gap, Resource};
    use serde_json::json;

    use super::*;

    fn process() -> Process {
        let row = |resource: Resource, counts| {
            let info = resource.info().unwrap();
            Row::new(info.name, info.shape, counts)
        };
        let amount = |count, bytes| Amount { count, bytes };
        let (alloc, free, peak) = (amount(1500, 3072), amount(1497, 2976), amount(9, 2048));
        let heap = Counts { alloc, free, peak, ..Counts::default() };
        let files = Counts { inherited: amount(3, 0), peak: amount(3, 0), ..Counts::default() };
        Process {
            pid: 42,
            ppid: 1,
            name: b"app\xff".to_vec(),
            gaps: Gaps::default().with(Gap::UntracedExec),
            is_attached: false,
            rows: vec![
                row(Resource::MEMORY, heap),
                row(Resource::FD, files),
                row(Resource::STREAM, Counts::default()),
            ],
            extra: vec![("process.resident.bytes".into(), 4096)],
            kernel: Vec::new(),
        }
    }

    #[test]
    fn text_shows_the_figures_that_mean_something() {
        let mut out = Vec::new();
        writeln!(out, "{}", process().title())
            .and_then(|()| process().write_figures(&mut out))
            .unwrap();
        let expected = r"app\xff (pid 42)
  resource  live  size  peak     size  allocated     size  released  inherited
  memory       3  96 B     9  2.0 KiB      1,500  3.0 KiB     1,497
  file.fd      3           3                   0                  0          3
  process.resident.bytes  4.0 KiB
  warning: a program was started without the agent and is not counted
";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn of_many_processes_the_worst_of_each_program_is_shown() {
        let mut all = vec![Process { gaps: Gaps::default(), ..process() }; 12];
        all[3].rows[0].counts.alloc.bytes += 1;
        all[5].rows[1].counts.alloc.count += 1;
        all[6].rows[1].counts.inherited.count += 9;
        all[7].name = b"other".into();
        all[9].gaps = process().gaps;
        let indexes = shown(&all)
            .into_iter()
            .zip(0..)
            .filter(|&(is_shown, _)| is_shown)
            .map(|(_, index)| index);
        assert_eq!(indexes.collect::<Vec<_>>(), [0, 3, 5, 7, 9]);
        assert_eq!(shown(&all[..10]), [true; 10]);
    }

    #[test]
    fn json_has_every_leaf_of_every_row() {
        let mut process = process();
        process.rows[0].requested = Some(Requested { live: 90, ..Requested::default() });
        let object = serde_json::to_value(process.to_json()).unwrap();
        let metrics = &object["metrics"];
        assert_eq!(metrics["memory.live.bytes"], 96);
        assert_eq!(metrics["memory.live.requested"], 90);
        assert_eq!(metrics["file.fp.live.count"], 0);
        assert_eq!(metrics.get("file.fd.live.bytes"), None);
        assert_eq!(object["gaps"], json!(["untraced-exec"]));
    }
}
