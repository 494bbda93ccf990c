//! Fills in the `{{PLACES}}` of a bpftrace script, since bpftrace has no tapsets.

use std::fs;
use std::process::Command;

use pcp::pdu::KINDS;
use resource::{Function, Resource};

use crate::{Probed, details, has_decimal_ids, is_flow};

/// What follows this line is kept only for a pmcd that has probes: bpftrace has no optional ones.
const IF_PMCD: &str = "{{IF_PMCD_HAS_PROBES}}\n";

pub fn fill(template: &str, probed: &Probed) -> String {
    let text = match template.split_once(IF_PMCD) {
        Some((always, _)) if !has_probes(&probed.pmcd) => always.trim_end().to_owned() + "\n",
        _ => template.replace(IF_PMCD, ""),
    };
    let resources =
        Resource::built_in().map(|(resource, info)| (resource.number().into(), info.name));
    let functions = Function::built_in().map(|(function, name)| (function.0.into(), name));
    let is_strict = is_strict();
    let places = [
        ("AGENT", format!("{:?}", probed.agent)),
        ("PMDA", format!("{:?}", probed.pmda)),
        ("PMCD", format!("{:?}", probed.pmcd)),
        ("NAME_RESOURCES", map("@resource", resources.collect())),
        ("NAME_FUNCTIONS", map("@function", functions.collect())),
        ("NAME_PDUS", map("@pdu", KINDS.iter().map(|kind| (kind.number, kind.name)).collect())),
        ("DISCARD", if is_strict { "_ = " } else { "" }.into()),
        ("READ_PID_1", read_pid("$1", is_strict)),
        ("READ_PID_2", read_pid("$2", is_strict)),
        ("DECIMAL_IDS", has_decimal_ids("arg0")),
        ("IS_FLOW", is_flow("arg0")),
        ("PRINT_RECV", print_pdu("Recv")),
        ("PRINT_XMIT", print_pdu("Xmit")),
    ];
    places
        .iter()
        .fold(text, |text, (place, value)| text.replace(&format!("{{{{{place}}}}}"), value))
}

/// Statements that put the number in a parameter into `@only`, or 0 if it is left out.
fn read_pid(parameter: &str, is_strict: bool) -> String {
    const DIGITS: usize = 8;
    if !is_strict {
        return format!("@only = {parameter};");
    }
    // The first text makes the variable long enough for every index.
    format!(
        "$digits = \"{:DIGITS$}\";
    $digits = str({parameter});
    $number = (int64)0;
    for ($index : 0..{DIGITS}) {{
        $digit = (int64)$digits[$index] - {};
        if ($digit < 0) {{
            break;
        }}
        $number = $number * 10 + $digit;
    }}
    @only = (uint32)$number;",
        "", b'0'
    )
}

/// Whether the bpftrace that is installed warns of an unused result, and of a missing parameter that
/// is not read as text. Old ones refuse the forms that avoid that.
fn is_strict() -> bool {
    let said = Command::new("bpftrace").arg("--version").output().map(|it| it.stdout);
    let said = String::from_utf8_lossy(said.as_deref().unwrap_or_default());
    let numbers = said.split(['v', '.']).skip(1).map_while(|it| it.trim().parse::<u32>().ok());
    numbers.ge([0, 27])
}

/// Whether a pmcd has the note of its probe `pmcd:recv_pdu`.
fn has_probes(pmcd: &str) -> bool {
    let note = b"pmcd\0recv_pdu\0";
    fs::read(pmcd).is_ok_and(|file| file.windows(note.len()).any(|bytes| bytes == note))
}

/// Statements that fill a map with names. The longest is first, as it sets the size of a value.
fn map(map: &str, mut rows: Vec<(u32, &str)>) -> String {
    rows.sort_by_key(|(_, name)| usize::MAX - name.len());
    let lines = rows.iter().map(|(number, name)| format!("{map}[{number}] = {name:?};"));
    lines.collect::<Vec<_>>().join("\n    ")
}

/// A statement that prints a PDU with one `printf`, so that lines do not mix.
fn print_pdu(direction: &str) -> String {
    let known = KINDS.iter().map(|kind| {
        let (format, arguments) = details(kind, ["$first", "$second"]);
        let format = format!("{direction}: {} PDU, fd=%d, len=%d{format}\n", kind.name);
        let print = format!("printf({format:?}, $fd, $length{arguments});");
        format!("if ($type == {}) {{\n        {print}\n    }} else ", kind.number)
    });
    let format = format!("{direction}: 0x%x PDU, fd=%d, len=%d\n");
    let unknown = format!("{{\n        printf({format:?}, $type, $fd, $length);\n    }}");
    known.chain([unknown]).collect()
}
