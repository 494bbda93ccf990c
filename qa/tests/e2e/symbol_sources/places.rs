//! Libraries that are not where their path leads: moved, gone, or in another root.

use qa::{Pmcd, Scratch, is_root, procfs, require, wait_for};

use super::{WITH_LINES, assert_named, host, leak_in, libraries, run, with_sources};

const ROOT: &str = "it takes root to read map_files and to mount";
const EXPORTS_ONLY: &str = "? < open_codec";
const BUILD_IDS: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];
const SPLIT_OFF: &str = "objcopy --only-keep-debug codec.so codec.debug
                         objcopy --strip-all --add-gnu-debuglink=codec.debug codec.so";

/// Steps of `host` after which the loader's path does not lead to the library, though it has one.
const MOVED: [&str; 4] = [
    "load ./codec.so chdir /",
    "load ./codec.so rename codec.so moved.so rename decoy.so codec.so",
    "open codec.so load-fd close open decoy.so",
    "open codec.so memfd load-fd",
];
/// Steps after which only the kernel has the file.
const GONE: [&str; 3] = [
    "load $PWD/codec.so unlink codec.so",
    "load $PWD/codec.so rename decoy.so codec.so",
    "open codec.so memfd load-fd close open decoy.so",
];

/// After each series of steps, and after the first with a separate debug file too.
#[track_caller]
fn assert_lines_after(scratch: &Scratch, series: &[&str]) {
    for flags in BUILD_IDS {
        for steps in series {
            assert_named(scratch, &libraries(flags), &host(scratch, steps), WITH_LINES);
        }
        let setup = format!("{}; {SPLIT_OFF}", libraries(flags));
        assert_named(scratch, &setup, &host(scratch, series[0]), WITH_LINES);
    }
}

#[test]
#[ignore = "slow"]
fn root_names_a_library_that_has_no_path() {
    require!(is_root(), ROOT);
    let scratch = with_sources(Scratch::new());
    assert_lines_after(&scratch, &GONE);
}

#[test]
#[ignore = "slow"]
fn any_user_names_a_library_that_has_moved() {
    let scratch = with_sources(Scratch::unprivileged());
    assert_lines_after(&scratch, &MOVED);
}

#[test]
fn any_user_gets_the_exports_of_a_library_that_is_gone() {
    require!(!procfs::has_yama(), "Yama keeps a user from reading another process's memory");
    let scratch = with_sources(Scratch::unprivileged());
    for flags in [BUILD_IDS[0], "-Wl,--build-id=none,--hash-style=sysv"] {
        for steps in GONE {
            assert_named(&scratch, &libraries(flags), &host(&scratch, steps), EXPORTS_ONLY);
        }
    }
}

#[test]
fn a_frame_in_the_vdso_is_named() {
    let scratch = Scratch::new();
    let program = scratch.program("vdso_fault.c", &[]);
    let running = scratch.traced(&program).ready();
    let live = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
    for report in [live, scratch.report(&["check"], Some(&program))] {
        let chain = leak_in(&report).unwrap();
        assert!(chain.ends_with(" < time") || chain.ends_with(" < __vdso_time"), "{chain}");
    }
}

#[test]
fn a_process_that_has_changed_its_root_is_named() {
    require!(is_root(), ROOT);
    let scratch = with_sources(Scratch::new());
    for flags in BUILD_IDS {
        let setup = format!(
            "{}; {SPLIT_OFF}; mkdir -p image/lib; mv codec.so codec.debug image/lib",
            libraries(flags)
        );
        for steps in ["chroot image load /lib/codec.so", "load image/lib/codec.so chroot image"] {
            assert_named(&scratch, &setup, &host(&scratch, steps), WITH_LINES);
        }
    }
}

#[test]
fn a_relative_path_serves_after_the_process_has_ended() {
    let scratch = with_sources(Scratch::new());
    run(&scratch, &libraries(""));
    for steps in ["load ./codec.so chdir / call", "open codec.so load-fd close call"] {
        let report = scratch.report(&["stat"], Some(&host(&scratch, steps)));
        assert_eq!(leak_in(&report).as_deref(), Some(WITH_LINES), "{steps}");
    }
}

#[test]
fn two_files_with_one_path_and_no_build_id_do_not_lend_each_other_names() {
    let scratch = with_sources(Scratch::new());
    run(&scratch, &libraries(BUILD_IDS[1]));
    let start =
        || scratch.traced(&host(&scratch, "open codec.so load $PWD/codec.so call wait")).ready();
    let first = start();
    run(&scratch, "mv decoy.so codec.so");
    let (second, pmcd) = (start(), Pmcd::start(&scratch));
    wait_until_named(&pmcd, first.pid(), "load_table");
    wait_until_named(&pmcd, second.pid(), "wrong_name");
    drop((first, second, pmcd));

    run(&scratch, &libraries(BUILD_IDS[1]));
    let once = "sleep 1 | ./host load $PWD/codec.so call wait";
    let twice = scratch.shell(&format!("{once}; mv decoy.so codec.so; {once}"));
    twice.under(scratch.rtrace(&["record", "-qf", "-o", "trace", "--"])).succeed();
    let report = scratch.report(&["report", "trace"], None);
    assert_eq!(leak_in(&report).as_deref(), Some("? < ?"));
    report.warns("no build id");
}

#[track_caller]
fn wait_until_named(pmcd: &Pmcd, pid: u32, function: &str) {
    let stack = wait_for("lines in the PMDA", || {
        let mut stacks = pmcd.values("rtrace.site.memory.stack").into_iter();
        stacks.find(|(name, stack)| {
            name.starts_with(&format!("{pid:06}/")) && stack.contains("codec.c:14")
        })
    });
    assert!(stack.1.contains(&format!("{function} at ")), "{stack:?}");
}

/// Inside, `app` is what is `image` outside, and `/usr/lib/debug` is `image/debug`. Outside, `app`
/// has another library. Each placement moves `codec.debug` to where gdb looks.
fn containers(scratch: &Scratch, unshare: &[&str]) {
    let placements = [
        "mv codec.debug image",
        "mkdir image/.debug; mv codec.debug image/.debug",
        "mkdir -p image/debug$PWD/app; mv codec.debug image/debug$PWD/app",
        "id=$(readelf -n image/codec.so | sed -n 's/.*Build ID: //p'); dir=image/debug/.build-id/${id:0:2}
         mkdir -p $dir; mv codec.debug image/debug/real; ln -s /usr/lib/debug/real $dir/${id:2}.debug",
    ];
    let enter = "mount --bind image app && mount --bind image/debug /usr/lib/debug && exec \"$@\"";
    let launcher = scratch.command("unshare").args(unshare).args(["sh", "-c", enter, "sh"]);
    let inside = host(scratch, "load $PWD/app/codec.so").under(launcher);
    let install = "mkdir -p image/debug app; mv codec.so image; mv decoy.so app/codec.so";
    let mut setups = BUILD_IDS.map(|flags| format!("{}; {install}", libraries(flags))).to_vec();
    setups.push(format!("{}; {SPLIT_OFF}; {install}; {}", libraries(BUILD_IDS[1]), placements[0]));
    setups.push(format!("{}; {install}; mv codec*.dwo image", libraries("-gsplit-dwarf")));
    setups.extend(
        placements.map(|place| format!("{}; {SPLIT_OFF}; {install}; {place}", libraries(""))),
    );
    for setup in setups {
        assert_named(scratch, &setup, &inside, WITH_LINES);
    }
    let running = scratch.traced(&inside.args(["call", "wait"])).ready();
    if is_root() && unshare == ["-m"] {
        wait_until_named(&Pmcd::start(scratch), running.pid(), "load_table");
    }
}

#[test]
#[ignore = "needs mount, and gdb's /usr/lib/debug"]
fn debug_files_are_found_inside_a_container() {
    require!(is_root(), ROOT);
    containers(&with_sources(Scratch::new()), &["-m"]);
}

#[test]
#[ignore = "needs mount, and gdb's /usr/lib/debug"]
fn debug_files_are_found_inside_a_rootless_container() {
    let scratch = with_sources(Scratch::unprivileged());
    require!(scratch.shell("unshare -rm true").output().status.success(), "no user namespaces");
    containers(&scratch, &["-rm"]);
}
