//! The tutorial and the pages in docs/how-to, run from their own text.
//!
//! Each `sh` block is run. Each line of a `text` block must then be in its output, in order,
//! where `...` stands for anything.

use qa::Scratch;

fn squeeze(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn fits(pattern: &str, line: &str) -> bool {
    let (pattern, line) = (squeeze(pattern), squeeze(line));
    let rest =
        pattern.split("...").try_fold(&line[..], |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
}

fn follow(page: &str, program: &str) {
    let scratch = Scratch::unprivileged();
    scratch.compile(program, "app", &[]);
    run_page(&scratch, &format!("how-to/{page}"));
}

fn run_page(scratch: &Scratch, page: &str) {
    let page = std::fs::read_to_string(qa::source("docs").join(page)).unwrap();
    let (mut output, mut checked) = (String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                output = scratch
                    .typed(&format!("exec 2>&1\n{script}"))
                    .env("PATH", "/usr/bin:/bin")
                    .succeed()
                    .stdout;
            }
            ("text", expected) => {
                let mut lines = output.lines();
                for pattern in expected.lines().filter(|line| !matches!(line.trim(), "" | "...")) {
                    assert!(lines.any(|line| fits(pattern, line)), "no {pattern:?} in\n{output}");
                    checked += 1;
                }
            }
            (kind, _) => panic!("a block of the unknown kind {kind:?}"),
        }
    }
    assert!(checked > 0, "the page shows no output");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn find_a_very_small_leak() {
    follow("small-leak.md", "answers/server.c");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn trace_a_slow_use_case() {
    follow("slow-use-case.md", "answers/server.c");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn find_a_descriptor_leak() {
    follow("descriptor-leak.md", "answers/server.c");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn find_fragmentation() {
    follow("fragmentation.md", "answers/fragments.c");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn the_tutorial_goes_from_a_verdict_to_the_fix() {
    run_page(&Scratch::unprivileged(), "tutorial.md");
}

#[test]
#[ignore = "needs the tools that the pages use"]
fn see_what_a_killed_process_held() {
    let scratch = Scratch::unprivileged();
    let tutorial = std::fs::read_to_string(qa::source("docs/tutorial.md")).unwrap();
    let source =
        scratch.write("server.c", tutorial.split("END").nth(1).unwrap().trim_start_matches('\''));
    scratch.compile(source.to_str().unwrap(), "app", &[]);
    run_page(&scratch, "how-to/killed.md");
}
