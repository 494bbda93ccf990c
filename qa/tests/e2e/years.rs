//! The agent's tables after a long life: they give back what is no longer needed, say when they
//! are full, and cost a forked child little.

use std::os::unix::fs::MetadataExt;

use qa::namespaces::unshared;
use qa::years::{self, HOLDERS, descriptor_holders, sites, sum};
use qa::{Scratch, require_namespaces};

#[test]
fn a_leak_after_many_stacks_and_plug_ins_is_named_and_the_sites_still_add_up() {
    let stat = years::stat(&Scratch::new(), "stacks 20000 plugins 1500 leak 7");
    assert_eq!(descriptor_holders(&stat), HOLDERS);
    assert_eq!(sum(&sites(&stat, 0, "file.fd"), "alloc.count"), 20_000 + 1500 + 7 + 1);
    stat.complete().only().has("process.overflow", &[("sites", 0), ("libraries", 0)]);
    assert_eq!(stat.output.stderr, "");
}

#[test]
fn threads_that_evict_each_others_sites_lose_no_count() {
    let stat = years::stat(&Scratch::new(), "threads 30000");
    let sites = sites(stat.complete(), 0, "file.fd");
    assert_eq!((sum(&sites, "alloc.count"), sum(&sites, "live.count")), (4 * 30_000, 0));
}

#[test]
fn a_table_that_is_really_full_says_so_until_something_is_released() {
    let scratch = Scratch::new();
    let program = years::program(&scratch, "hold 5000 wait 0 drop 100 leak 7 wait 0");
    let mut running = scratch.traced(&program).ready();
    let pid = running.pid().to_string();
    let stat = scratch.report(&["stat", "-n", "1", "-p", &pid], None);
    stat.complete().warns("the table of call sites");
    let other = sites(&stat, 0, "mapping.anon")[0];
    let unplaced = other["metrics"]["live.count"].as_i64().unwrap();
    assert!(other["name"] == "other" && (900..1000).contains(&unplaced), "{other}");
    // The buffers of stdio may be sampled too.
    assert!((unplaced..unplaced + 3).contains(&stat.only().metric("process.overflow.sites")));
    let doctor = scratch.rtrace(&["doctor", &pid]).output();
    assert!(doctor.stdout.contains("problem  the table of call sites"), "{doctor}");

    running.send_line("");
    running.expect_line("ready");
    let stat = scratch.report(&["stat", "-n", "1", "-p", &pid], None);
    assert_eq!(descriptor_holders(&stat), HOLDERS[..1]);
}

#[test]
fn a_recorder_that_attaches_late_names_a_library_in_a_reused_entry() {
    let scratch = Scratch::new();
    let program = years::program(&scratch, "plugins 600 wait 0 leak 7");
    let mut running = scratch.traced(&program).ready();
    let recorder = crate::record::attach::attach(&scratch, running.pid());
    running.send_line("");
    assert!(running.finish().status.success() && recorder.finish().status.success());
    let report = scratch.report(&["report", "-r", "file.fd", "t"], None);
    assert_eq!(descriptor_holders(&report), HOLDERS[..2]);
}

#[test]
fn a_child_names_an_inherited_site_once_it_uses_it() {
    let stat = years::stat(&Scratch::new(), "hold 3000 fork 0 drop 500");
    let inherited = sites(stat.complete(), 1, "mapping.anon");
    assert_eq!((sum(&inherited, "live.count"), sum(&inherited, "alloc.count")), (2500, 0));
    assert_eq!(sum(&inherited, "live.bytes"), 2500 * 4096);
    assert_eq!(sum(&sites(&stat, 0, "mapping.anon"), "live.count"), 3000);

    // One more at each site gives it an entry in the child's ledger.
    let stat = years::stat(&Scratch::new(), "hold 300 fork 0 hold 300");
    let used = sites(stat.complete(), 1, "mapping.anon");
    assert_eq!((used.len(), sum(&used, "live.count"), sum(&used, "alloc.count")), (300, 600, 300));
    assert!(used.iter().all(|site| site["stack"][0]["function"] == "walk"), "{stat}");
}

#[test]
fn a_child_names_what_an_unloaded_library_left_it() {
    let stat = years::stat(&Scratch::new(), "plugins 1000 fork 0");
    let [site] = sites(stat.complete(), 1, "file.fd")[..] else { panic!("{stat}") };
    assert!(site["stack"][0]["module"].as_str().unwrap().ends_with("/plugin-2.so"), "{site}");
}

#[test]
fn the_workers_of_an_old_process_have_small_ledgers() {
    let scratch = Scratch::new();
    let program = years::program(&scratch, "plugins 600 stacks 5000 hold 4000 workers 20 wait 0");
    let _running = scratch.traced(&program).ready();
    let kib = |path: &std::path::PathBuf| path.metadata().unwrap().blocks() / 2;
    let mut sizes: Vec<u64> = scratch.ledgers().iter().map(kib).collect();
    sizes.sort();
    assert!(sizes.len() == 21 && sizes[19] <= 64 && sizes[20] > 1024, "{sizes:?}");
}

/// For each site that holds descriptors: its frames up to `main`, or `None` if it is truncated.
fn depths(stat: &qa::Report, image: usize) -> Vec<Option<usize>> {
    let holders = sites(stat.complete(), image, "file.fd").into_iter();
    let holders = holders.filter(|site| site["metrics"]["live.count"] != 0).map(|site| {
        let stack = site["stack"].as_array().unwrap();
        let depth = stack.iter().take_while(|call| call["function"] == "descend").count();
        assert!(if site["truncated"] == true {
            depth == 128
        } else {
            stack[depth]["function"] == "main"
        });
        (site["truncated"] != true).then_some(depth)
    });
    holders.collect()
}

#[test]
fn a_site_keeps_128_frames_however_many_stacks_of_other_depths_have_come_and_gone() {
    let scratch = Scratch::new();
    let program = scratch.program("stacks/deep.c", &[]);
    for churn in ["1 -1", "16 -9000 125 -30000 40 -9000"] {
        let steps = format!("100 4 3 3 {churn} 120 2 300 1");
        let stat =
            scratch.report(&["stat", "-n", "4"], Some(&program.clone().args(steps.split(' '))));
        for image in 0..2 {
            assert_eq!(depths(&stat, image), [Some(100), Some(3), Some(120), None], "{churn}");
        }
        stat.processes()[0].has("process.overflow", &[("sites", 0)]);
    }
}

#[test]
fn stacks_take_memory_by_their_depth_and_give_it_back() {
    let kib = |steps: &str| {
        let scratch = Scratch::new();
        let _running =
            scratch.traced(&scratch.program("stacks/deep.c", &[]).args(steps.split(' '))).ready();
        scratch.ledgers().iter().map(|path| path.metadata().unwrap().blocks() / 2).max().unwrap()
    };
    // A full table has 256 KiB of entries and 1,088 of examples. Its stacks have 8 bytes a frame.
    let (shallow, deep) = (kib("28 -20000"), kib("124 -20000"));
    assert!(shallow < 1344 + 1024 && deep > shallow + 1024, "{shallow} {deep}");
    let later = kib("124 -200000");
    assert!(later < deep + deep / 8, "{deep} {later}");
}

#[test]
fn the_last_part_of_a_small_file_system_is_left_to_the_program() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let small =
        unshared(&scratch, &[], r#"mount -t tmpfs -o size=2m none "$RTRACE_DIR"; exec "$@""#);
    for steps in ["hold 5000 stacks 5000 workers 60 share 400", "workers 300 share 400"] {
        let program = years::program(&scratch, steps);
        scratch.traced(&program).under(small.clone()).succeed();
        let record = scratch.rtrace(&["record", "-qf", "-o", "a.rtrace", "--"]);
        program.under(record).under(small.clone()).succeed();
    }
}
