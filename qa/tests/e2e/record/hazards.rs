//! Ways in which capturing stacks has broken programs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use qa::Scratch;

use super::{assert_in_order, functions, program, record, report, site};

/// Records one of hazards.cpp, after which an ordinary stack must be right.
fn survives(hazard: &str) -> Scratch {
    let scratch = Scratch::new();
    record(&scratch, &["-A"], &program(&scratch, "hazards.cpp", hazard));
    assert_in_order(&scratch);
    let report = report(&scratch, &["--function", "mark", "-s", "77"]);
    let site = &report.json["sites"][0];
    assert!(functions(site).starts_with(&["mark", "main"]) && site["truncated"] == false, "{site}");
    scratch
}

#[test]
fn a_capture_takes_no_lock_of_the_loader() {
    survives("loader");

    let scratch = Scratch::new();
    scratch.compile("record/plugin.c", "plugin.so", &["-DNAME=in_plugin"]);
    record(&scratch, &[], &program(&scratch, "hazards.cpp", "held"));
    assert_eq!(functions(&site(&scratch, 76))[0], "in_plugin");
}

#[test]
fn a_capture_takes_no_lock_of_libgcc() {
    survives("registered");
}

#[test]
fn exceptions_and_jumps_leave_later_stacks_right() {
    for hazard in ["exceptions", "jumps"] {
        let report = report(&survives(hazard), &["-s", "9"]);
        let sites = report.json["sites"].as_array().unwrap();
        let depth = |site| functions(site).iter().filter(|&&name| name == "descend").count();
        let mut depths: Vec<_> = sites.iter().map(depth).collect();
        depths.sort_unstable();
        assert_eq!(depths, (1..=40).collect::<Vec<_>>());
        assert!(sites.iter().all(|site| site["metrics"]["alloc.count"] == 50));
    }
}

#[test]
fn generated_code_truncates_the_stack() {
    let site = site(&survives("generated"), 78);
    assert!(site["truncated"] == true && functions(&site) == ["?"], "{site}");
}

#[test]
fn fibers_move_between_threads() {
    let site = site(&survives("fibers"), 79);
    assert!(functions(&site)[0] == "fiber" && site["metrics"]["live.count"] == 30, "{site}");
}

#[test]
fn a_huge_name_and_a_deep_stack_are_kept_or_marked() {
    let scratch = Scratch::new();
    let name = "n".repeat(100_000);
    scratch.write("name.h", format!("#define descend {name}\n"));
    let deep = scratch.program("record/known.c", &["-include", "name.h"]);
    record(&scratch, &["-b", "2"], &deep.args(["deep", "500"]));
    let found = site(&scratch, 104);
    assert!(functions(&found)[0] == name || functions(&found)[0].contains("[...]"));

    for frames in ["500", "5000"] {
        record(&scratch, &["-b", "500"], &program(&scratch, "known.c", "deep").arg(frames));
        let found = site(&scratch, 104);
        assert!(functions(&found) == ["descend"; 500] && found["truncated"] == true);
    }
}

#[test]
fn a_library_name_is_kept_as_bytes() {
    let scratch = Scratch::new();
    let odd = scratch.path(OsStr::from_bytes(b"odd\xff\n.so"));
    fs::rename(scratch.compile("record/plugin.c", "a.so", &["-DNAME=from_a"]), &odd).unwrap();
    record(&scratch, &[], &program(&scratch, "known.c", "libraries").arg(odd).input("/dev/null"));
    let call = &site(&scratch, 110)["stack"][0];
    assert_eq!(call["function"], "from_a");
    assert!(call["module"].as_str().unwrap().to_lowercase().ends_with(r"odd\xff\x0a.so"), "{call}");
}

#[test]
fn a_mapped_files_name_is_kept_as_bytes() {
    let scratch = Scratch::new();
    let mapper = program(&scratch, "known.c", "mapped");
    let report = record(&scratch, &["-e", "default,pagemap"], &mapper);
    report.only().has("mapping.file", &[("live.bytes", 4096)]);
    let shown = scratch.rtrace(&["pagemap", "t"]).succeed().stdout;
    // A page map keeps the kernel's lines, in which a newline is `\012` already.
    assert!(shown.contains(r"odd\xff\\012name"), "{shown}");
    mapper.under(scratch.rtrace(&["mmaps", "--"])).succeed().says(r"odd\xff\x0aname");
    mapper.under(scratch.rtrace(&["check", "--"])).succeed().says("check passed");
}

#[test]
fn a_fatal_seccomp_filter_does_not_kill_a_recorded_program() {
    let scratch = Scratch::new();
    for way in ["prctl", "syscall"] {
        let program = scratch.program("hazards/seccomp.c", &[]).arg(way);
        assert_eq!(scratch.recorded(&[], &program).succeed().stdout, "survived\n");
        let report = report(&scratch, &[]);
        let lost = report.only().0["missing_events"].as_u64().unwrap();
        assert_eq!(lost + report.json["events"].as_u64().unwrap(), 300_000);
    }
}
