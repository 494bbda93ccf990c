//! A site's example is something that it still holds.

use qa::years::sites;
use qa::{Cmd, Pmcd, Report, Scratch, wait_for};

/// Each kind of `examples.c`, its resource, and the argument that names a thing.
const KINDS: [[&str; 3]; 5] = [
    ["file", "file.fd", "path"],
    ["stream", "file.fp", "path"],
    ["socket", "file.fd", "peer"],
    ["shm", "shmposix.object", "name"],
    ["custom", "custom.things", "name"],
];

fn program(scratch: &Scratch) -> Cmd {
    scratch.program("examples.c", &[])
}

/// The number of the thing that the site of `acquire` shows in a process image.
#[track_caller]
fn shown(stat: &Report, image: usize, [_, resource, argument]: [&str; 3]) -> Option<u32> {
    let mut sites = sites(stat, image, resource);
    sites.retain(|site| site["name"].as_str().unwrap().starts_with("acquire "));
    assert!(sites.len() <= 1, "{stat}");
    let text = sites.first()?["example"][argument].as_str()?;
    Some(text.rsplit_once("-thing-").unwrap().1.parse().unwrap())
}

fn stat(scratch: &Scratch, program: &Cmd, kind: &str, steps: &str) -> Report {
    scratch.report(&["stat"], Some(&program.clone().arg(kind).args(steps.split(' '))))
}

#[test]
#[ignore = "slow"]
fn every_resource_shows_what_is_left_in_any_order() {
    let orders: [(&str, &[u32]); 8] = [
        ("~1 +2:3", &[2, 3]),
        ("+1 ~2:300", &[1]),
        ("+1:2 -1", &[2]),
        ("+1:3 -1 -3", &[2]),
        ("+1:300 -1:149 -151:300", &[150]),
        ("+1:4 -1 +5 -2 +6 -3 -6 -5", &[4]),
        ("+1:4 -1 -3", &[2, 4]),
        ("+1:3 -2 -1 -3", &[]),
    ];
    let scratch = Scratch::new();
    let program = program(&scratch);
    for kind in KINDS {
        for (steps, left) in orders {
            let mut running = program.clone().arg(kind[0]).args(steps.split(' ')).arg("wait");
            // Shared memory objects would outlive the test.
            running = running.args(left.iter().map(|thing| format!("-{thing}")));
            let running = scratch.traced(&running).ready();
            let stat = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
            assert!(running.finish().status.success());
            let is_right =
                shown(&stat, 0, kind).map_or(left.is_empty(), |thing| left.contains(&thing));
            assert!(is_right, "{kind:?} {steps}: {stat}");
        }
    }
}

#[test]
fn a_descriptor_that_dup2_replaces_is_gone_and_a_socket_with_a_peer_is_preferred() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    assert_eq!(shown(&stat(&scratch, &program, "file", "+1:2 =1"), 0, KINDS[0]), Some(2));
    assert_eq!(shown(&stat(&scratch, &program, "file", "+1 =1"), 0, KINDS[0]), None);
    assert_eq!(shown(&stat(&scratch, &program, "socket", "+0:1"), 0, KINDS[2]), Some(1));
    assert_eq!(shown(&stat(&scratch, &program, "socket", "+0:1 -1"), 0, KINDS[2]), None);
}

#[test]
fn a_parent_and_its_child_each_show_their_own() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for kind in [KINDS[0], KINDS[1], KINDS[2], KINDS[4]] {
        for (steps, in_child) in [
            ("fork", Some(1)),
            ("fork -1", Some(2)),
            ("fork -1:2", None),
            ("fork +3 -1:2", Some(3)),
        ] {
            let stat = stat(&scratch, &program, kind[0], &format!("+1:2 {steps}"));
            assert_eq!(
                [0, 1].map(|image| shown(&stat, image, kind)),
                [Some(1), in_child],
                "{stat}"
            );
        }
    }
    // A child does not hold its parent's shared memory objects, even at a site that it uses.
    let stat = stat(&scratch, &program, "shm", "+1 fork ~2 -1");
    assert_eq!(shown(&stat, 1, KINDS[3]), None, "{stat}");
}

#[test]
fn a_path_of_any_length_is_whole_after_a_longer_one() {
    let scratch = Scratch::new();
    let (program, longer) = (program(&scratch), "z".repeat(250));
    for length in (1..=17).chain([191, 192, 193]) {
        let name: String = ('a'..='y').cycle().take(length).collect();
        let stat = stat(&scratch, &program, "file", &format!("@{longer} ~1 @{name} +1"));
        assert_eq!(sites(&stat, 0, "file.fd")[0]["example"]["path"], name[..length.min(192)]);
    }
}

#[test]
fn a_flow_keeps_its_first() {
    let scratch = Scratch::new();
    assert_eq!(shown(&stat(&scratch, &program(&scratch), "flow", "+7:9"), 0, KINDS[4]), Some(7));
}

#[test]
fn threads_that_share_a_site_leave_it_the_one_that_stays() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for kind in [KINDS[0], KINDS[2], KINDS[4]] {
        assert_eq!(shown(&stat(&scratch, &program, kind[0], "threads"), 0, kind), Some(299));
    }
}

#[test]
fn a_site_that_holds_more_than_is_kept_shows_no_released_thing_and_recovers() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    let shown = |steps| shown(&stat(&scratch, &program, "custom", steps), 0, KINDS[4]);
    assert_eq!(shown("+1:9000 -1:8999"), None);
    assert_eq!(shown("+1:9000 -1:8999 +1"), Some(1));
}

#[test]
fn the_pmda_follows_an_example_as_things_are_released() {
    let scratch = Scratch::new();
    let program = program(&scratch).args("file +1:2 wait -1 wait -2 wait".split(' '));
    let (mut running, pmcd) = (scratch.traced(&program).spawn(), Pmcd::start(&scratch));
    for expected in ["0-thing-1", "0-thing-2", ""] {
        running.expect_line("ready");
        for metric in ["rtrace.site.file.fd.example", "rtrace.program.site.file.fd.example"] {
            let (_, example) = wait_for(metric, || {
                pmcd.values(metric).into_iter().find(|(name, _)| name.contains(" acquire "))
            });
            assert_eq!(example, expected, "{metric}");
        }
        running.send_line("");
    }
}

#[test]
fn a_program_shows_the_example_of_a_process_that_holds_one() {
    let scratch = Scratch::new();
    let program = program(&scratch).arg("file");
    let _running = ["~1", "+2", "~3"]
        .map(|step| scratch.traced(&program.clone().args([step, "wait"])).ready());
    let (pmcd, metric) = (Pmcd::start(&scratch), "rtrace.program.site.file.fd.example");
    let find = || pmcd.values(metric).into_iter().find(|(name, _)| name.contains(" acquire "));
    assert_eq!(wait_for(metric, find).1, "0-thing-2");
}
