//! Whose line a site is named after. Each program in `planted` marks the line that leaks.

use std::fs;

use qa::{Cmd, LEAKS, Pmcd, Scratch, Terminal, source, wait_for};

/// Such as `orders.cpp:37`, for the line that ends with `mark`.
pub fn planted(file: &str, mark: &str) -> String {
    qa::place_of(&format!("planted/{file}"), &format!("{mark}\n"))
}

/// The first line of `text` that holds `mark`.
#[track_caller]
pub fn first<'a>(text: &'a str, mark: &str) -> &'a str {
    text.lines().find(|line| line.contains(mark)).unwrap_or_else(|| panic!("no {mark} in {text}"))
}

/// Asserts that every command names this first, and gives the text of `stat` and of `report`.
#[track_caller]
fn is_named_first(scratch: &Scratch, program: &Cmd, name: &str) -> [String; 2] {
    let has_name = |text: &str, mark| assert!(first(text, mark).contains(name), "{name}: {text}");
    let stat = program.under(scratch.rtrace(&["stat", "--"])).succeed().stderr;
    has_name(stat.split_once("top sites").unwrap().1, "memory");
    let check = program.under(scratch.rtrace(&["check", "-f", "-o", "t", "--"])).output();
    assert_eq!(check.status.code(), Some(LEAKS), "{check}");
    has_name(&check.stderr, " from ");
    let report = scratch.rtrace(&["report", "t"]).succeed().stdout;
    has_name(&report, " from ");
    let shallow = scratch.rtrace(&["report", "-b", "1", "t"]).succeed().stdout;
    let line = name.split(' ').find(|word| word.contains(".c") || word.contains(".rs")).unwrap();
    assert!(first(&shallow, " at /").contains(line.trim_end_matches(',')), "{shallow}");

    let running = scratch.traced(program).ready();
    let pmcd = Pmcd::start(scratch);
    let pminfo = pmcd.client("pminfo").args(["-f", "rtrace.site.memory.live.bytes"]);
    wait_for(name, || first(&pminfo.succeed().stdout, "inst [").contains(name).then_some(()));
    let _ = fs::remove_file(scratch.path("tmux.sock"));
    let terminal = Terminal::start(scratch, &scratch.rtrace(&["top"]));
    terminal.see(2..3, &[&running.pid().to_string()]);
    terminal.press(&["Enter"]);
    terminal.see(2..3, &[line]);
    terminal.see(18.., &[line.trim_end_matches(',')]);
    println!("{stat}\n{report}");
    [stat, report]
}

fn against(scratch: &Scratch, packages: &str, file: &str) -> Cmd {
    let flags = scratch.flags_for(packages);
    let flags: Vec<_> = flags.split_whitespace().chain(["-fPIC"]).collect();
    scratch.program(&format!("planted/{file}"), &flags)
}

#[test]
#[ignore = "needs tmux"]
fn in_cpp_with_and_without_optimisation() {
    for level in ["-O0", "-O2"] {
        let scratch = Scratch::new();
        let program = scratch.program("planted/orders.cpp", &[level]);
        let name = format!("Book::place {}, in make_shared", planted("orders.cpp", "LEAK"));
        for text in is_named_first(&scratch, &program, &name) {
            assert!(first(&text, "orders.cpp:").len() <= 100, "{text}");
            assert!(!text.contains("std::allocator<") && !text.contains("_ZN"), "{text}");
        }
    }
}

#[test]
#[ignore = "needs tmux and cargo"]
fn in_rust_with_a_dependency() {
    let scratch = Scratch::new();
    scratch.write("src/main.rs", fs::read(source("qa/programs/planted/index.rs")).unwrap());
    let manifest = "package = { name = 'index', edition = '2021' }
        dependencies.indexmap = '2'
        profile.release.debug = true";
    scratch.write("Cargo.toml", manifest);
    let cargo = scratch.command("cargo").args(["build", "--offline", "--target-dir", "target"]);
    for (profile, directory) in [("dev", "debug"), ("release", "release")] {
        cargo.clone().args(["--profile", profile]).succeed();
        for (how, callee) in [
            ("clone", "Document::clone"),
            ("collect", "Iterator::collect"),
            ("format", "fmt::format"),
            ("dependency", "IndexSet::from_iter"),
        ] {
            let line = planted("index.rs", &format!("LEAK {how}")).replace("index", "main");
            let program =
                scratch.command(scratch.path(format!("target/{directory}/index"))).arg(how);
            is_named_first(&scratch, &program, &format!("index::render {line}, in {callee}"));
        }
    }
}

#[test]
#[ignore = "needs tmux and GLib"]
fn in_a_callback_of_glib() {
    let scratch = Scratch::new();
    let name = format!("on_idle {}, in g_object_new", planted("jobs.c", "LEAK"));
    is_named_first(&scratch, &against(&scratch, "gobject-2.0", "jobs.c"), &name);
}

#[test]
#[ignore = "needs tmux and Qt"]
fn in_a_slot_of_qt() {
    let scratch = Scratch::new();
    let name = format!("receive {}, in QJsonDocument::toVariant", planted("messages.cpp", "LEAK"));
    is_named_first(&scratch, &against(&scratch, "Qt6Core", "messages.cpp"), &name);
}

#[test]
#[ignore = "needs tmux and SQLite"]
fn in_c_over_sqlite() {
    let scratch = Scratch::new();
    let name = format!("count_recent {}, in sqlite3_get_table", planted("queries.c", "LEAK"));
    is_named_first(&scratch, &against(&scratch, "sqlite3", "queries.c"), &name);
}

#[test]
#[ignore = "needs tmux and OpenSSL"]
fn in_c_over_openssl() {
    let scratch = Scratch::new();
    let name = format!("try_connect {}, in SSL_new", planted("sessions.c", "LEAK"));
    is_named_first(&scratch, &against(&scratch, "openssl", "sessions.c"), &name);
}

#[test]
#[ignore = "slow"]
fn json_keeps_whole_names_and_suppressions_match_either_form() {
    let scratch = Scratch::new();
    let program = scratch.program("planted/orders.cpp", &["-O0"]);
    let check = scratch.report(&["check"], Some(&program));
    let sites = check.json["sites"].as_array().unwrap();
    let name = format!("shop::Book::place[abi:cxx11](int) {}", planted("orders.cpp", "LEAK"));
    let site = sites.iter().find(|site| site["name"] == name).unwrap();
    assert!(site["call"].as_str().unwrap().contains(" std::make_shared<std::pair<"), "{site}");
    for (pattern, status) in [
        ("^shop::Book::place[abi:cxx11](int)$", 0),
        ("^shop::Book::replay$", 0),
        ("^void shop::Book::replay<std::function<", 0),
        ("^shop::Book::replay<int>$", LEAKS),
    ] {
        scratch.write("known", format!("leak:{pattern}"));
        let output =
            program.under(scratch.rtrace(&["check", "--suppressions", "known", "--"])).output();
        assert_eq!(output.status.code(), Some(status), "{pattern}: {output}");
    }
}

#[test]
fn a_user_marks_code_by_flag_or_by_variable() {
    let scratch = Scratch::new();
    let program = scratch.program("planted/orders.cpp", &["-O0"]);
    let stat = |stat: Cmd| {
        let text = program.under(stat.args(["-n", "1", "--"])).succeed().stderr;
        first(text.split_once("top sites").unwrap().1, "memory").to_owned()
    };
    let not_mine = stat(scratch.rtrace(&["stat", "--not-mine", "shop::"]));
    assert!(
        not_mine.contains(" main orders.cpp:") && not_mine.ends_with(", in Book::replay"),
        "{not_mine}"
    );
    let mine = stat(scratch.rtrace(&["stat"]).env("RTRACE_MINE", "bits/shared_ptr.h"));
    assert!(mine.contains(" shared_ptr::shared_ptr shared_ptr.h:"), "{mine}");
}

#[test]
#[ignore = "needs a JVM"]
fn an_installed_program_is_named_after_its_own_code_and_not_its_allocator() {
    let scratch = Scratch::new();
    let java = scratch.command("java").arg("-version");
    let stat = scratch.report(&["stat", "--sample-bytes", "4k"], Some(&java));
    let sites = stat.json["sites"].as_array().unwrap().iter();
    let wrapped: Vec<_> = sites
        .filter(|site| {
            site["stack"][0]["function"].as_str().is_some_and(|it| it.starts_with("os::malloc"))
        })
        .map(|site| site["name"].as_str().unwrap())
        .collect();
    let allocators = ["os::malloc", "AllocateHeap", "operator new", "Arena::grow"];
    let is_allocator = |name: &&str| allocators.iter().any(|allocator| name.contains(allocator));
    assert!(wrapped.len() > 20 && !wrapped.iter().any(is_allocator), "{wrapped:#?}");
}
