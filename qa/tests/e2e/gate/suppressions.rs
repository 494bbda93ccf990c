//! Suppressions and annotations, against LeakSanitizer and Valgrind themselves.

use std::fs;

use qa::{Scratch, memcheck};

use super::{LEAKS, UNCHECKED, app, blames, blames_in, check};

#[test]
#[ignore = "slow"]
fn annotations_and_suppressions_mean_what_they_do_in_leak_sanitizer() {
    let scratch = Scratch::new();
    scratch.compile("check/annotated.c", "libdriver.so", &["-DDRIVER"]);
    let embedded = r##"-DSUPPRESSIONS="# Known.\nleak:make_owner\nleak:driver_start\n""##;
    for (flags, cases) in [
        (
            &[][..],
            &[
                ("plain", "", 3),
                ("ignore", "", 1),
                ("ignore-inside", "", 1),
                ("disable", "", 1),
                ("region", "", 1),
                ("unregistered", "", 3),
                ("plain", "leak:make_owner", 1),
                ("plain", "leak:make_child", 1),
                ("driver", "leak:<unknown module>", 3),
                ("unloaded", "leak:<unknown module>", 1),
            ][..],
        ),
        (&[embedded, "-rdynamic"], &[("plain", "", 1), ("driver", "", 1)]),
        (&[embedded], &[("plain", "", 1)]),
        (&[embedded, "-O0", "-no-pie", "-fno-pic", "-fcf-protection"], &[("plain", "", 1)]),
        (&["-DTURNED_OFF", "-rdynamic"], &[("plain", "", 0)]),
    ] {
        let program = app(&scratch, "annotated.c", flags);
        let peer =
            scratch.compile("check/annotated.c", "peer", &[flags, &["-fsanitize=leak"]].concat());
        for &(case, line, blocks) in cases {
            scratch.write("s", format!("{line}\n"));
            blames(&scratch, &["--suppressions", "s"], &program.clone().arg(case), blocks);
            // Before LLVM 15 it matches no call in a library that is gone.
            if case != "unloaded" {
                let options = "suppressions=s:fast_unwind_on_malloc=0:use_stacks=0:use_registers=0";
                let log =
                    scratch.command(&peer).arg(case).env("LSAN_OPTIONS", options).output().stderr;
                assert_eq!(
                    memcheck::lost_by_sanitizer(&log)[0] as u64,
                    blocks,
                    "{case} {line}: {log}"
                );
            }
        }
    }
}

#[test]
fn what_hangs_off_a_suppressed_block_counts_against_no_limit() {
    let scratch = Scratch::new();
    let program = app(&scratch, "annotated.c", &[]).arg("plain");
    scratch.write("s", "leak:make_owner\nleak:make_child");
    let report =
        check(&scratch, &["--suppressions", "s", "-l", "memory.lost.requested=77"], &program, 0);
    assert!(!report.output.says("2 allocations suppressed").stderr.contains("unused"));
    check(&scratch, &["--suppressions", "s", "-l", "memory.lost.requested=76"], &program, LEAKS);

    let faulty = app(&scratch, "annotated.c", &[r#"-DSUPPRESSIONS="lose""#]).arg("plain");
    check(&scratch, &["-l", "memory.lost.count=9"], &faulty, UNCHECKED)
        .warns("__lsan_default_suppressions:1: \"lose\" has no type");
}

#[test]
fn only_a_scan_defines_the_functions_and_a_real_sanitizer_keeps_its_own() {
    let scratch = Scratch::new();
    let ask = app(&scratch, "annotated.c", &[]).arg("ask");
    for (words, answer) in [
        ("run", "0 0\n"),
        ("record -q", "0 0\n"),
        ("record -q --scan", "1 1\n"),
        ("check", "1 1\n"),
    ] {
        let launcher = scratch.rtrace(&[]).args(words.split(' ')).arg("--");
        assert_eq!(ask.under(launcher).succeed().stdout, answer, "{words}");
    }
    scratch.compile("check/annotated.c", "peer", &["-fsanitize=address"]);
    let child = scratch
        .shell("LSAN_OPTIONS=use_stacks=0 ./peer ignore; true")
        .under(scratch.rtrace(&["check", "--"]));
    assert_eq!(memcheck::lost_by_sanitizer(&child.output().stderr), [1, 77]);
}

#[test]
#[ignore = "slow"]
fn a_printed_suppression_covers_one_line_and_leak_sanitizer_reads_it() {
    let scratch = Scratch::new();
    for level in ["-O0", "-O2"] {
        let program = app(&scratch, "known.cpp", &[level]);
        check(&scratch, &["--print-suppressions=s"], &program, LEAKS);
        blames(&scratch, &["--suppressions", "s"], &program, 0);
        blames(&scratch, &["--suppressions", "s"], &program.arg("worse"), 1000);
    }
    let peer =
        scratch.command(scratch.compile("check/known.cpp", "peer", &["-O0", "-fsanitize=address"]));
    assert!(!peer.output().status.success());
    peer.env("LSAN_OPTIONS", "suppressions=s:fast_unwind_on_malloc=0").succeed();
}

#[test]
#[ignore = "needs Valgrind and other allocators"]
fn what_valgrind_generates_covers_the_same_leaks() {
    let scratch = Scratch::new();
    for (source, flags, case, worse) in [
        ("known.cpp", "-O0", &[][..], ("worse", 1000)),
        ("known.cpp", "-O2", &[], ("worse", 1000)),
        ("spellings.cpp", "-O2", &[], ("more", 1)),
        ("stale.c", "-O2", &["grow", "exit"], ("frames", 8)),
        ("shapes.c", "-O2", &["list"], ("last", 1)),
    ] {
        let program = app(&scratch, source, &[flags, "-fno-optimize-sibling-calls"]);
        let log = program
            .clone()
            .args(case)
            .under(memcheck::launcher(&scratch).arg("--gen-suppressions=all"))
            .succeed()
            .stderr;
        let entries: Vec<_> = log.lines().filter(|line| !line.starts_with("==")).collect();
        let clean = entries.join("\n");
        let untidy = format!(
            "\u{feff}# Ours.\r\n\r\n{}\r\n",
            entries.join(" \r\n\t").replace("fun:", "fun: ")
        );
        let wide: Vec<_> = untidy.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [clean.into_bytes(), untidy.into_bytes(), wide];
        for (text, library) in texts.iter().cycle().zip(qa::allocators::preloads()) {
            scratch.write("s", text);
            let program = program.clone().env("LD_PRELOAD", library);
            blames_in(1, &scratch, &["--suppressions", "s"], &program.clone().args(case), 0);
            blames_in(
                1,
                &scratch,
                &["--suppressions", "s"],
                &program.args([worse.0, "exit"]),
                worse.1,
            );
        }
    }
}

#[test]
#[ignore = "needs Valgrind and GLib"]
fn entries_that_were_written_by_hand_cover_what_they_do_in_valgrind() {
    let scratch = Scratch::new();
    let program = app(&scratch, "known.cpp", &["-O0"]);
    let mut outcomes = Vec::new();
    for body in [
        "Memcheck:Leak; ...; fun:_ZN2db5Table4loadEb",
        "Memcheck:Leak; fun:_Zn*; ...; fun:_ZN2db5Table*; fun:main",
        "Memcheck:Leak; fun:_Znwm; fun:main",
        "Memcheck:Leak; fun:main",
        "Memcheck:Leak; fun:*; ...; fun:*Table*",
        "Memcheck:Leak; ...; fun:_ZN2db5Index*",
        "Memcheck:Leak; fun:calloc; ...",
        "Memcheck:Leak; fun:_Znwm; obj:*/app; obj:*",
        "Memcheck:Leak; fun:_Znwm; obj:*/libz.so*",
        "Memcheck:Leak; ...; src:known.cpp:12",
        "Memcheck:Leak; ...; src:known.cpp:11",
        "Memcheck:Leak; match-leak-kinds: reachable,possible; ...; fun:main",
        "Memcheck:Leak; match-leak-kinds: indirect; ...; fun:main",
        "Helgrind,Memcheck:Leak; match-leak-kinds: all; ...; fun:ma?n",
        "Memcheck:Param; write(buf); ...; fun:main",
    ] {
        scratch.write("s", format!("{{\n name\n {}\n}}\n", body.replace(';', "\n")));
        let log =
            program.under(memcheck::launcher(&scratch).arg("--suppressions=s")).succeed().stderr;
        let is_left = memcheck::lost(&log)[0] > 0;
        let report = scratch.report(&["check", "--suppressions", "s"], Some(&program));
        assert_eq!(
            report.output.status.code(),
            Some(if is_left { LEAKS } else { 0 }),
            "{body}: {}",
            report.output
        );
        outcomes.push(is_left);
    }
    assert_eq!(outcomes.iter().filter(|&&it| it).count(), 9);

    let shipped = fs::read_dir("/usr/libexec/valgrind").unwrap().map(|it| it.unwrap().path());
    let shipped = shipped.filter(|it| it.extension().is_some_and(|end| end == "supp"));
    for file in shipped.chain(["/usr/share/glib-2.0/valgrind/glib.supp".into()]) {
        check(&scratch, &["--suppressions", file.to_str().unwrap()], &program, LEAKS);
    }
}
