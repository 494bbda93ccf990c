//! The pages under docs/: their links, and the one that is made from `--help`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use qa::{Scratch, source};

use crate::manual::verbs;

fn pages(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let below = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    below.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
    let words = headings.map(|it| String::from_iter(it.1.to_lowercase().chars().filter(is_kept)));
    words.map(|it| it.replace(' ', "-")).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_has_every_page() {
    let (docs, readme) = (pages(&source("docs")), source("README.md"));
    let mut faults = Vec::new();
    for page in docs.iter().chain(&pages(&source("src"))).chain([&readme]) {
        let text = fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|it| !it.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(&anchor.into())
            {
                faults.push(format!("{}: {link}", page.display()));
            }
        }
    }
    let index = fs::read_to_string(readme).unwrap();
    let names = docs.iter().map(|page| page.strip_prefix(source("")).unwrap().display());
    faults.extend(names.map(|it| format!("({it})")).filter(|link| !index.contains(link)));
    assert!(docs.len() > 40 && faults.is_empty(), "{faults:#?}");
}

/// Adds the help of a command and of those below it. A group of flags stands once.
fn add_help(
    scratch: &Scratch,
    words: &[&str],
    seen: &mut HashMap<String, String>,
    page: &mut String,
) {
    let name = [&["rtrace"], words].concat().join(" ");
    let help = scratch.rtrace(words).arg("-h").env("COLUMNS", "100").succeed().stdout;
    let parts = help.trim_end().split("\n\n").map(|part| {
        let first = seen.entry(part.into()).or_insert(name.clone());
        match part.split_once(":\n") {
            Some((title, rest)) if *first != name && rest.contains('\n') => {
                format!("{title}: as for {first}")
            }
            _ => part.into(),
        }
    });
    *page += &format!("\n## {name}\n\n```text\n{}\n```\n", Vec::from_iter(parts).join("\n\n"));
    verbs(&help).for_each(|verb| add_help(scratch, &[words, &[verb]].concat(), seen, page));
}

#[test]
fn the_page_of_commands_is_what_help_says() {
    let mut page = "# Commands and flags\n\nThis page is made from `-h`. `--help` and the man pages say a little more.\n".into();
    add_help(&Scratch::new(), &[], &mut HashMap::new(), &mut page);
    let path = source("docs/reference/commands.md");
    if std::env::var_os("WRITE_FIXTURES").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run this test with WRITE_FIXTURES=1");
}
