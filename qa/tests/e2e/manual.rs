//! The manual pages and completions that `make install` generates.

use std::fs;

use qa::Scratch;

/// A page as a reader sees it. groff must have no complaint.
#[track_caller]
fn page(scratch: &Scratch, name: &str) -> String {
    let groff = scratch.command("groff").args(["-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=200n"]);
    let output = groff.arg(scratch.installed("usr/share/man").join(name)).succeed();
    assert_eq!(output.stderr, "", "{name}");
    output.stdout
}

/// The words of a text that begin with `start`.
fn words<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    let is_part = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    text.split(move |it| !is_part(it)).filter(move |word| word.starts_with(start))
}

const JOBS: [&str; 5] = [
    "Watch a service",
    "Gate a change",
    "Explain a trace",
    "See what only the kernel sees",
    "Set up",
];

/// The subcommands that a help text lists.
pub fn verbs(help: &str) -> impl Iterator<Item = &str> {
    let groups = help.split("\n\n").filter_map(|part| part.split_once(":\n"));
    let is_listed = |title: &str| title == "Commands" || JOBS.contains(&title);
    let lines = groups.filter(move |it| is_listed(it.0)).flat_map(|it| it.1.lines());
    let verbs = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    verbs.filter(|verb| !["", "help"].contains(verb))
}

#[test]
#[ignore = "needs groff"]
fn every_command_has_a_page_with_every_flag() {
    let scratch = Scratch::new();
    let (overview, help) = (page(&scratch, "man1/rtrace.1"), scratch.rtrace(&["-h"]).succeed());
    let verbs: Vec<_> = verbs(&help.stdout).collect();
    assert!(verbs.contains(&"doctor") && overview.contains("RTRACE_DIR"), "{help}");
    for verb in verbs {
        assert!(overview.contains(&format!("rtrace-{verb}(1)")), "{overview}");
        let text = page(&scratch, &format!("man1/rtrace-{verb}.1"));
        let help = scratch.rtrace(&[verb, "--help"]).succeed().stdout;
        words(&help, "--").for_each(|flag| assert!(text.contains(flag), "no {flag} in {text}"));
    }
}

#[test]
#[ignore = "needs groff"]
fn the_pmdas_page_has_every_metric() {
    let scratch = Scratch::new();
    let text = page(&scratch, "man1/pmdartrace.1");
    let served = scratch.rtrace(&["pcp", "--", "pminfo", "-m", "rtrace"]).succeed().stdout;
    assert!(served.lines().count() > 200 && text.contains("--domain"));
    for (name, pmid) in served.lines().map(|line| line.split_once(" PMID: ").unwrap()) {
        let (_, entry) = text.split_once(&format!(" {name}\n")).expect(name);
        assert!(entry.split("\n\n").next().unwrap().contains(&format!("{pmid};")), "{name}");
    }
}

#[test]
#[ignore = "needs groff"]
fn the_c_apis_page_has_every_public_name() {
    let scratch = Scratch::new();
    let text = page(&scratch, "man3/rtrace.3");
    let header = fs::read_to_string(scratch.installed("usr/include/rtrace.h")).unwrap();
    for name in words(&header, "rtrace_").chain(words(&header, "RTRACE_")) {
        let is_private = name.contains("_agent_") || name.ends_with('_') || name == "RTRACE_H";
        assert!(is_private || words(&text, name).any(|it| it == name), "no {name} in {text}");
    }
    assert!(scratch.installed("usr/share/man/man3/rtrace_acquire.3").exists());
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    let script = r#". "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rtrace rtrace "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    let file = scratch.installed("usr/share/bash-completion/completions/rtrace");
    let complete = |line: &str| scratch.shell(script).arg(&file).args(line.split(' ')).succeed();
    assert_eq!(complete("rtrace doc").stdout, "doctor\n");
    assert_eq!(complete("rtrace run --ke").stdout, "--keep\n");
}

#[test]
#[ignore = "needs zsh and fish"]
fn zsh_and_fish_read_their_completions() {
    let scratch = Scratch::new();
    let zsh = scratch.installed("usr/share/zsh/site-functions/_rtrace");
    scratch.command("zsh").arg("-n").arg(zsh).succeed();
    let script = "source $argv; complete -C'rtrace l'; complete -C'rtrace run --ke'";
    let fish =
        scratch.command("fish").env("HOME", scratch.dir()).args(["--no-config", "-c", script]);
    let offered = fish.arg(scratch.installed("usr/share/fish/vendor_completions.d/rtrace.fish"));
    let offered = offered.succeed().stdout;
    let words: Vec<_> = offered.lines().filter_map(|line| line.split('\t').next()).collect();
    assert_eq!(words, ["leaks", "links", "--keep"]);
}
