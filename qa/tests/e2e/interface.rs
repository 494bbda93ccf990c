//! The flags, installed paths and JSON keys that scripts depend on. `qa/golden` lists them.

use std::collections::{BTreeSet, HashMap};

use qa::shop::Shop;
use qa::{Cmd, Scratch, hold_golden};
use serde_json::Value;

use crate::manual::verbs;

/// Adds a line for each flag of a command and of its subcommands.
fn add_flags(name: &str, command: Cmd, lines: &mut BTreeSet<String>) {
    let output = command.clone().arg("--help").output();
    let help = output.stdout + &output.stderr;
    lines.insert(name.to_owned());
    // A flag's own line is indented less than the text that describes it.
    for line in help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"))
    {
        let words = line.trim().split([' ', ',', '[', '=']).filter(|word| !word.is_empty());
        let flags = words.take_while(|word| word.starts_with('-'));
        lines.extend(flags.map(|flag| format!("{name} {}", flag.trim_end_matches('.'))));
    }
    for verb in verbs(&help) {
        add_flags(&format!("{name} {verb}"), command.clone().arg(verb), lines);
    }
}

#[test]
fn no_published_flag_has_gone() {
    let (scratch, mut lines) = (Scratch::new(), BTreeSet::new());
    let programs = scratch.installed("usr/bin").read_dir().unwrap();
    for path in programs.map(|entry| entry.unwrap().path()).chain([scratch.pmda()]) {
        add_flags(path.file_name().unwrap().to_str().unwrap(), scratch.command(&path), &mut lines);
    }
    hold_golden("qa/golden/flags", lines);
}

/// The help of a command and of all below it.
fn helps(scratch: &Scratch, words: &[&str]) -> Vec<String> {
    let help = scratch.rtrace(words).arg("--help").succeed().stdout;
    let below = verbs(&help).flat_map(|verb| helps(scratch, &[words, &[verb]].concat()));
    below.chain([help.clone()]).collect()
}

#[test]
fn a_letter_stands_for_one_flag_in_every_command() {
    let mut meanings = HashMap::new();
    for help in helps(&Scratch::new(), &[]) {
        // The letters of readprofile are not ours to choose.
        let own = help.split("as readprofile does:").next().unwrap();
        for (letter, rest) in own.lines().filter_map(|line| line.trim().split_once(", --")) {
            let flag = rest.split(' ').next().unwrap().to_owned();
            assert_eq!(meanings.entry(letter.to_owned()).or_insert(flag.clone()), &flag);
        }
    }
    assert_eq!(meanings["-n"], "top");
}

#[test]
fn each_help_lists_the_default_modules() {
    let names = Vec::from_iter(resource::Modules::DEFAULT.iter().map(resource::Module::name));
    let helps = helps(&Scratch::new(), &[]);
    let flags = Vec::from_iter(helps.iter().filter_map(|help| help.split_once("--modules <")));
    assert!(flags.len() >= 6, "{helps:?}");
    for (_, text) in flags {
        let (_, default) = text.split_once("[default:").unwrap();
        assert_eq!(default.split(']').next().unwrap().trim(), names.join(","));
    }
}

#[test]
fn flags_that_do_not_go_together_are_a_usage_error() {
    let scratch = Scratch::new();
    for line in [
        "stat -p 1 --level count",
        "record --scan -b 0 true",
        "record -e file -p 1",
        "diff --repeats 1 a b",
        "export --format csv --by peak a",
        "plot flame a -o a.dot",
        "pagemap a -o a.gif",
        "profile -p saved -r",
    ] {
        let output = scratch.rtrace(&[]).args(line.split(' ')).output();
        assert_eq!(output.status.code(), Some(2), "{line}: {output}");
    }
}

#[test]
fn no_published_path_has_gone() {
    let find = Scratch::new();
    let find = find
        .command("find")
        .arg(qa::stage())
        .args(["!", "-type", "d", "-printf", "%P\n"])
        .succeed();
    hold_golden("qa/golden/paths", find.stdout.lines().map(String::from).collect::<BTreeSet<_>>());
}

/// Adds the path of each key, such as `report .sites[].pid`.
pub fn add_keys(path: String, value: &Value, lines: &mut BTreeSet<String>) {
    // Whether these appear depends on the machine's debug files and the test's own descriptors.
    let varies = [".build_id", ".inlined"].iter().any(|key| path.ends_with(key));
    match value {
        Value::Object(map) if !path.ends_with(".descriptors") => {
            map.iter().for_each(|(key, value)| add_keys(format!("{path}.{key}"), value, lines));
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| add_keys(format!("{path}[]"), item, lines));
        }
        _ if varies => {}
        _ => _ = lines.insert(path),
    }
}

#[test]
fn no_published_json_key_has_gone() {
    let (scratch, mut lines) = (Scratch::new(), BTreeSet::new());
    let program = scratch.program("pinned.c", &["-O0"]).input("/dev/null");
    let record = ["record", "-q", "--scan", "-e", "default,pagemap", "-o", "a.rtrace", "--"];
    program.under(scratch.rtrace(&record)).succeed();
    scratch.write("known", "leak:nothing\n");
    let own = std::process::id().to_string();
    let running = scratch.traced(&scratch.shell("echo ready; read")).ready();
    let traced = running.pid().to_string();
    let mut shop = Shop::exact(&scratch);
    shop.run("order 1, log 1");
    let killed = shop.pid();
    drop(shop);
    scratch.rtrace(&["snapshot", "-o", "a.snapshot", "-p", &killed]).succeed();
    let runs: [(&str, &[&str], Option<&Cmd>); 11] = [
        ("stat-dead", &["stat", "--dead"], None),
        ("report-snapshot", &["report", "a.snapshot"], None),
        ("diff-snapshot", &["diff", "a.snapshot", "a.snapshot"], None),
        ("stat", &["stat", "--sample-bytes", "1"], Some(&program)),
        ("stat-running", &["stat", "-n", "0", "-p", &traced], None),
        ("stat-without-agent", &["stat", "-p", &own], None),
        ("check", &["check", "--suppressions", "known"], Some(&program)),
        ("mmaps", &["mmaps"], Some(&program)),
        ("report", &["report", "a.rtrace"], None),
        ("diff", &["diff", "a.rtrace", "a.rtrace"], None),
        ("pagemap", &["pagemap", "a.rtrace"], None),
    ];
    for (name, args, command) in runs {
        add_keys(format!("{name} "), &scratch.report(args, command).json, &mut lines);
    }
    hold_golden("qa/golden/json-keys", lines);
}
