//! The calls and the summary of `rtrace mmaps`.

use std::io::{self, Write};

use crate::{Call, Label, Mapping, Recording, Request, Thread, Usage};
use trace::End;

use text::{Align, ProcessName, Table, count, escape, seconds, size};

/// The names of bits. These values are the same on x86-64 and aarch64, but for `32BIT`.
const MAP_FLAGS: &[(i32, &str)] = &[
    (0x1, "SHARED"),
    (0x2, "PRIVATE"),
    (0x10, "FIXED"),
    (0x20, "ANONYMOUS"),
    (0x40, "32BIT"),
    (0x100, "GROWSDOWN"),
    (0x800, "DENYWRITE"),
    (0x1000, "EXECUTABLE"),
    (0x2000, "LOCKED"),
    (0x4000, "NORESERVE"),
    (0x8000, "POPULATE"),
    (0x1_0000, "NONBLOCK"),
    (0x2_0000, "STACK"),
    (0x4_0000, "HUGETLB"),
    (0x8_0000, "SYNC"),
    (0x10_0000, "FIXED_NOREPLACE"),
];
const REMAP_FLAGS: &[(i32, &str)] = &[(1, "MAYMOVE"), (2, "FIXED"), (4, "DONTUNMAP")];

fn flag_names(flags: i32, names: &[(i32, &str)]) -> String {
    let set = names.iter().filter(|(bit, _)| flags & bit != 0);
    let mut words: Vec<String> = set.map(|&(_, name)| name.into()).collect();
    match names.iter().fold(flags, |rest, (bit, _)| rest & !bit) {
        0 if words.is_empty() => return "0".into(),
        0 => {}
        rest => words.push(format!("{rest:#x}")),
    }
    words.join("|")
}

/// As in `r-x`.
pub(crate) fn access(prot: i32) -> String {
    let letters = [(1, 'r'), (2, 'w'), (4, 'x')].into_iter();
    let text: String =
        letters.map(|(bit, name)| if prot & bit != 0 { name } else { '-' }).collect();
    if prot & !7 == 0 { text } else { format!("{text}|{:#x}", prot & !7) }
}

fn pointer(address: u64) -> String {
    if address == 0 { "0".into() } else { format!("{address:#x}") }
}

fn arguments(request: Request) -> String {
    match request {
        Request::Mmap { hint, length, prot, flags, fd, offset } => {
            let (prot, flags) = (access(prot), flag_names(flags, MAP_FLAGS));
            format!("{}, {length}, {prot}, {flags}, {fd}, {}", pointer(hint), pointer(offset))
        }
        Request::Munmap { address, length } => format!("{}, {length}", pointer(address)),
        Request::Mremap { address, old_length, length, flags, target } => {
            let target = if flags & 2 != 0 { format!(", {target:#x}") } else { String::new() };
            let flags = flag_names(flags, REMAP_FLAGS);
            format!("{}, {old_length}, {length}, {flags}{target}", pointer(address))
        }
        Request::Mprotect { address, length, prot, key } => {
            let key = key.map(|key| format!(", {key}")).unwrap_or_default();
            format!("{}, {length}, {}{key}", pointer(address), access(prot))
        }
        Request::Brk { address } | Request::Shmdt { address } => pointer(address),
        Request::Shmat { id, hint, flags } => format!("{id}, {}, {flags:#x}", pointer(hint)),
    }
}

pub(crate) fn path(label: &Label) -> Option<String> {
    label.path.as_deref().map(escape)
}

/// A line of the list: the purpose, what happened, and the file.
fn write_line(
    out: &mut dyn Write,
    label: Option<&Label>,
    what: std::fmt::Arguments,
) -> io::Result<()> {
    write!(out, "  {:19}  {what}", label.map_or("", |label| label.purpose.name()))?;
    match label.and_then(path) {
        Some(path) => writeln!(out, "  {path}"),
        None => writeln!(out),
    }
}

/// Writes each thread's life: its start, its calls and its end.
pub fn write_calls(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    let mut images_shown = 0;
    for (thread, calls) in recording.threads.iter().zip(recording.calls_by_thread()) {
        let (Thread { tid, pid, .. }, image) = (thread, &recording.images[thread.image]);
        let (name, started) = (ProcessName::new(&image.name, pid.get()), seconds(thread.started));
        writeln!(out, "thread {tid} of {name} starts at {started}")?;
        if thread.image == images_shown {
            images_shown += 1;
            for Mapping { span, prot, label } in &image.at_exec {
                let (length, prot) = (span.end - span.start, access(*prot));
                write_line(
                    out,
                    Some(label),
                    format_args!("at exec: {length}, {prot} at {:#x}", span.start),
                )?;
            }
        }
        for Call { request, result, label, .. } in calls {
            let result = match *result {
                Ok(value) => pointer(value),
                Err(errno) => format!("failed: {}", io::Error::from_raw_os_error(errno)),
            };
            let (name, arguments) = (request.name(), arguments(*request));
            write_line(out, label.as_ref(), format_args!("{name}({arguments}) = {result}"))?;
        }
        let end = match thread.end {
            End::Exit(status) => format!("exits with status {status}"),
            End::Signal(signal) => format!("is killed by signal {signal}"),
            End::Exec => "ends in an exec".into(),
            End::Detach | End::Unknown => "still runs".into(),
        };
        writeln!(out, "thread {tid} {end} at {}\n", seconds(thread.ended))?;
    }
    Ok(())
}

/// Writes a table by file and purpose for each address space.
pub fn write_summary(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    for (index, image) in recording.images.iter().enumerate() {
        let gap = if index > 0 { "\n" } else { "" };
        let fork = if image.forked { ", forked" } else { "" };
        writeln!(out, "{gap}address space of {}{fork}", image.process_name())?;
        let figures = ["maps", "sum of lengths", "at peak", "at end", "resident"];
        let columns = figures.map(|heading| (heading, Align::Right)).into_iter();
        let mut table =
            Table::new(columns.chain([("purpose", Align::Left), ("file", Align::Left)]));
        let mut push = |usage: Usage, purpose: &str, file: Option<String>| {
            let sizes = [usage.requested, usage.peak, usage.live].map(size);
            let resident = if image.inspected { size(usage.resident) } else { String::new() };
            let rest = [resident, purpose.into(), file.unwrap_or_default()];
            table.push([count(usage.count)].into_iter().chain(sizes).chain(rest));
        };
        image
            .rows
            .iter()
            .for_each(|row| push(row.usage, row.label.purpose.name(), path(&row.label)));
        push(image.total, "total", None);
        table.write(out, "  ")?;
    }
    Ok(())
}
