//! Root reads a process's files with that process's rights, and no more.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use qa::{Cmd, NOBODY, Report, Scratch, is_root, require};

use crate::profile::ticks;

const ROOT: &str = "it takes root and another user";
/// Not nobody, whose rights stand in for those of a process that has ended.
const USER: u32 = NOBODY - 1;

fn chmod(scratch: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
}

/// A command that root starts and that then becomes the user.
fn as_user(scratch: &Scratch, words: &[&str]) -> Cmd {
    let ids = [format!("--reuid={USER}"), format!("--regid={USER}")];
    scratch.command("setpriv").args(ids).arg("--clear-groups").args(words)
}

/// Profiles the user's run of `busy`. `prepare` is called once the program has started.
fn profile_as_root(scratch: &Scratch, urls: &str, prepare: impl FnOnce()) -> Report {
    let job = as_user(scratch, &["./busy", "own", "1000", "wait"]);
    let profiler = scratch.rtrace(&["profile", "-F", "1000", "--json", "ours", "--"]);
    let profiler =
        profiler.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
    let mut running = job.under(profiler).ready();
    prepare();
    running.send_line("");
    let report = Report::read(&scratch.path("ours"), running.finish());
    assert!(ticks(&report.json, "busy", "") > 300, "{report}");
    report
}

#[test]
fn a_profile_has_no_names_from_a_file_that_the_user_may_not_read() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    scratch.compile("profile/busy.c", "busy", &[]);
    let report = profile_as_root(&scratch, "", || chmod(&scratch, "busy", 0o711));
    report.incomplete().warns("busy lacks names");
    assert_eq!(ticks(&report.json, "busy", "*unknown*"), ticks(&report.json, "busy", ""));
}

#[test]
fn a_profile_has_names_from_a_file_that_only_the_user_may_read() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    chown(scratch.compile("profile/busy.c", "busy", &[]), Some(USER), None).unwrap();
    let report = profile_as_root(&scratch, "", || chmod(&scratch, "busy", 0o700));
    assert!(ticks(&report.json, "busy", "own_loop") > 300, "{report}");
}

#[test]
#[ignore = "needs curl"]
fn a_debug_file_is_read_with_the_users_rights_unless_root_downloads_it() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    scratch.compile("profile/busy.c", "busy", &["-Wl,--build-id=0xfeed5eed"]);
    let split = "objcopy --only-keep-debug busy busy.debug && chmod 600 busy.debug && \
                 strip busy && objcopy --add-gnu-debuglink=busy.debug busy && \
                 mkdir -p server/buildid/feed5eed && cp busy.debug server/buildid/feed5eed/debuginfo";
    scratch.shell(split).succeed();
    let own_loop = |urls| ticks(&profile_as_root(&scratch, urls, || ()).json, "busy", "own_loop");
    assert_eq!(own_loop(""), 0);
    let server = format!("file://{}", scratch.path("server").display());
    assert!(own_loop(&server) > 300);
    chmod(&scratch, "busy.debug", 0o644);
    assert!(own_loop("") > 300);
}

#[test]
fn a_process_that_ends_unseen_has_names_only_from_files_that_all_may_read() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("private")).unwrap();
    for (name, mode) in [("private/open", 0o755), ("private/closed", 0o711)] {
        scratch.compile("profile/busy.c", name, &[]);
        chmod(&scratch, name, mode);
    }
    chmod(&scratch, "private", 0o700);
    let script = "kill -STOP $PPID; private/open own 300; private/closed own 300; kill -CONT $PPID";
    let report = scratch.report(&["profile", "-F", "1000"], Some(&scratch.shell(script)));
    assert!(ticks(&report.json, "open", "own_loop") > 100, "{report}");
    assert!(ticks(&report.json, "closed", "*unknown*") > 100, "{report}");
    assert_eq!(ticks(&report.json, "closed", "own_loop"), 0, "{report}");
}

#[test]
fn a_trace_of_mappings_has_no_names_from_a_file_that_the_user_may_not_read() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    scratch.compile("mmaps/shapes.c", "shapes", &["-static"]);
    for (mode, is_named) in [(0o755, true), (0o711, false)] {
        chmod(&scratch, "shapes", mode);
        let tracer = scratch.rtrace(&["mmaps", "--summary", "-fo", "out.rtrace", "--"]);
        as_user(&scratch, &["./shapes"]).under(tracer).succeed();
        // The names must be the trace's own, and not found by its reader.
        fs::rename(scratch.path("shapes"), scratch.path("away")).unwrap();
        let report = scratch.report(&["report", "out.rtrace"], None);
        fs::rename(scratch.path("away"), scratch.path("shapes")).unwrap();
        let sites = report.json["sites"].as_array().unwrap();
        let mut callers = sites.iter().filter_map(|site| site["stack"][0]["function"].as_str());
        assert_eq!(callers.any(|function| function.contains("mremap")), is_named, "{report}");
    }
}
