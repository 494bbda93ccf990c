//! Call sites, through a real pmcd and in `stat`.

use std::fs;
use std::path::Path;

use qa::servers::{redis, start_redis};
use qa::{Cmd, NOBODY, Pmcd, Report, Running, Scratch, require, wait_for};

pub fn service(scratch: &Scratch, depth: &str) -> Running {
    let program = scratch.program("service.c", &[]).arg(depth).env("RTRACE_SAMPLE_BYTES", "8192");
    scratch.traced(&program).ready()
}

/// The name of a site in a function of `service.c` that is on one line.
pub fn site_in(function: &str) -> String {
    format!(" {function} {}", qa::place_of("service.c", &format!("{function}(void)")))
}

/// The site with the highest value of a metric, if that is above 0.
fn first(pmcd: &Pmcd, metric: &str) -> Option<(String, f64)> {
    let values = pmcd.values(metric).into_iter().map(|(name, it)| (name, it.parse().unwrap()));
    values.filter(|it: &(_, f64)| it.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn wait_until_first(pmcd: &Pmcd, metric: &str, ending: &str) -> (String, f64) {
    wait_for(metric, || first(pmcd, metric).filter(|site| site.0.ends_with(ending)))
}

#[test]
#[ignore = "slow"]
fn a_small_leak_comes_first_by_growth_among_a_thousand_larger_sites() {
    let scratch = Scratch::new();
    let (_service, pmcd) = (service(&scratch, "10"), Pmcd::start(&scratch));
    let leak = site_in("remember");
    let (name, _) = wait_until_first(&pmcd, "rtrace.site.memory.growth.bytes", &leak);
    wait_until_first(&pmcd, "rtrace.program.site.memory.growth.bytes", &leak);
    let stack = &pmcd.values("rtrace.site.memory.stack")[&name];
    assert!(stack.starts_with("xmalloc at ") && stack.contains(" <- main at "), "{stack}");

    // It leaks one a second. A stall of the machine bends the rate until the history outgrows it.
    let is_right = |(name, rate): &(String, f64)| {
        name.ends_with(&site_in("reopen")) && (0.5..2.0).contains(rate)
    };
    let (name, _) = wait_for("a descriptor a second", || {
        first(&pmcd, "rtrace.site.file.fd.growth.count").filter(is_right)
    });
    assert_eq!(pmcd.values("rtrace.site.file.fd.example")[&name], "/dev/null");
}

#[test]
fn names_survive_a_replaced_binary_and_a_full_table_overflows_visibly() {
    let scratch = Scratch::new();
    let service = service(&scratch, "13");
    fs::rename(scratch.write("new", "\x7fELF"), scratch.path("service")).unwrap();
    let pmcd = Pmcd::start(&scratch);
    let (name, bytes) = first(&pmcd, "rtrace.site.memory.live.bytes").unwrap();
    assert_eq!(name, format!("{:06}/other other", service.pid()));
    // Half of 2 GiB finds no room.
    assert!((0.95e9..1.25e9).contains(&bytes), "{bytes}");
    let report = scratch.report(&["stat", "-p", &service.pid().to_string()], None);
    assert_eq!(report.json["sites"][0]["name"], "other");
    assert_eq!(report.json["sites"][1]["stack"][0]["function"], "steady");
    assert!(report.only().metric("process.resident.heap.bytes") > 1 << 20);
}

#[test]
#[ignore = "needs redis"]
fn redis_on_jemalloc_grows_where_it_keeps_its_data() {
    let scratch = Scratch::new();
    let ((_server, client), pmcd) =
        (start_redis(&scratch, &scratch.traced(&redis(&scratch))), Pmcd::start(&scratch));
    let script = "for n = 1, 100 do redis.call('setrange', redis.call('incr', 'n'), 4000, 'x') end";
    wait_for("a growing site", || {
        client.clone().args(["eval", script, "0"]).succeed();
        let (name, _) = first(&pmcd, "rtrace.site.memory.growth.bytes")?;
        let stack = pmcd.values("rtrace.site.memory.stack").remove(&name)?;
        (stack.contains("setrangeCommand") && !name.contains("alloc")).then_some(())
    });
}

#[test]
fn only_the_owner_and_root_store_and_see_private_names() {
    require!(qa::is_root(), "it takes two users");
    let scratch = Scratch::with_install("stage");
    let program = scratch.program("service.c", &[]).arg("1").user(NOBODY);
    let _service = scratch.traced(&program).ready();
    let shell = |script: &str| {
        let pcp = scratch.rtrace(&["pcp", "--", "sh", "-c", script]);
        pcp.env("RTRACE_PRIVATE_NAMES", "1").output().stdout
    };
    let (tcp, names) = ("-h 127.0.0.1:$PMCD_PORT", "-f rtrace.site.file.fd");
    wait_for("a name", || shell(&format!("pminfo {names}")).contains(" reopen ").then_some(()));
    let public = shell(&format!("pminfo {tcp} {names}"));
    assert!(public.contains("inst [") && !public.contains("reopen") && !public.contains("null"));

    let store = |host: &str, level: &str| {
        shell(&format!(
            "pmstore {host} rtrace.control.level {level} >&2; pminfo -f rtrace.process.level"
        ))
    };
    assert!(store(tcp, "count").contains("\"sample\""));
    assert!(store("", "count").contains("\"count\""));
    assert!(store("", "trace").contains("\"count\""));
    assert!(store("", "sample").contains("\"sample\""));
}

/// With a mean of one byte every block is sampled, so the figures are exact.
fn phases(scratch: &Scratch, flags: &[&str]) -> Cmd {
    scratch.program("phases.c", flags).env("RTRACE_SAMPLE_BYTES", "1")
}

/// The live count of the site of `resource` in `take`, in each process that has one.
fn live_in_take(report: &Report, resource: &str) -> Vec<u64> {
    let sites = report.json["sites"].as_array().unwrap().iter();
    let mut sites: Vec<_> = sites
        .filter(|site| site["resource"] == resource && site["stack"][0]["function"] == "take")
        .collect();
    sites.sort_by_key(|site| site["image"].as_u64());
    sites.iter().map(|site| site["metrics"]["live.count"].as_u64().unwrap()).collect()
}

#[test]
fn a_forked_child_starts_from_its_parents_sites() {
    let scratch = Scratch::new();
    let report = scratch.report(&["stat", "--sample-bytes", "1"], Some(&phases(&scratch, &[])));
    assert_eq!(live_in_take(&report, "memory"), [0, 60], "{report}");
    assert_eq!(live_in_take(&report, "file.fd"), [0, 5], "{report}");
}

#[test]
fn what_is_released_at_level_count_leaves_no_phantom() {
    let scratch = Scratch::new();
    let mut running = scratch.traced(&phases(&scratch, &[])).spawn();
    running.expect_line("taken");
    let pid = running.pid().to_string();
    let live = || {
        let report = scratch.report(&["stat", "-p", &pid], None);
        ["memory", "file.fd"].map(|resource| live_in_take(&report, resource).iter().sum::<u64>())
    };
    assert_eq!(live(), [100, 7]);
    let pmcd = Pmcd::start(&scratch);
    pmcd.client("pmstore").args(["-i", &pid, "rtrace.control.level", "count"]).succeed();
    assert_eq!(Vec::from_iter(pmcd.values("rtrace.process.level").into_values()), ["count"]);
    running.send_line("");
    running.expect_line("dropped");
    assert_eq!(live(), [0, 0]);
}

#[test]
fn a_stripped_huge_or_damaged_program_shows_its_build_id_and_offset() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    // The loader needs neither the section headers, whose offset is at byte 40, nor the file's end.
    let spoil = [
        "strip phases",
        "strip phases && truncate -s 64G phases",
        "printf '\\377\\377\\377\\177' | dd of=phases bs=1 seek=40 conv=notrunc",
    ];
    for (script, id) in spoil.into_iter().zip(["c0ffee01", "c0ffee02", "c0ffee03"]) {
        let program = phases(&scratch, &[&format!("-Wl,--build-id=0x{id}")]);
        scratch.shell(script).succeed();
        let mut running = scratch.traced(&program).spawn();
        running.expect_line("taken");
        let prefix = format!("{:06}/", running.pid());
        // A fetch waits only so long for names, and marks a site that still lacks them with `~`.
        let is_final = |name: &str| name.starts_with(&prefix) && !name.contains("~ ");
        let (_, stack) = wait_for("the site's name", || {
            pmcd.values("rtrace.site.file.fd.stack").into_iter().find(|(name, _)| is_final(name))
        });
        let innermost = stack.split(" <- ").next().unwrap();
        assert!(innermost.starts_with("phases+0x") && innermost.contains(id), "{script}: {stack}");
        running.finish();
        fs::remove_file(scratch.path("phases")).unwrap();
    }
}

#[test]
fn a_user_may_store_for_their_own_process_and_not_for_anothers() {
    require!(qa::is_root(), "it takes three users");
    let scratch = Scratch::with_install("stage");
    let mut running = scratch.traced(&phases(&scratch, &[]).user(NOBODY)).spawn();
    running.expect_line("taken");
    let pmcd = Pmcd::start(&scratch);
    // A private pmcd is closed to other users, and a system one is not.
    let directories = Path::new(&pmcd.socket).ancestors().skip(1);
    let own = directories.filter(|dir| dir.to_string_lossy().contains("pmcd-"));
    scratch.command("chmod").arg("a+rx").args(own).succeed();
    for (user, expected) in [(NOBODY - 1, "sample"), (NOBODY, "count")] {
        let store = pmcd.client("pmstore").args(["rtrace.control.level", "count"]).user(user);
        let output = store.output();
        let levels: Vec<String> = pmcd.values("rtrace.process.level").into_values().collect();
        assert_eq!(levels, [expected], "{output}");
    }
}

#[test]
fn a_stored_mean_applies_to_what_follows() {
    let scratch = Scratch::new();
    let program = scratch.program("puppet.c", &[]).env("RTRACE_SAMPLE_BYTES", "4096");
    let mut puppet = scratch.traced(&program).ready();
    let (pmcd, metric) = (Pmcd::start(&scratch), "rtrace.control.sample_bytes");
    for (mean, after) in [("0", 4096), ("99999999999", 4096), ("1", 1)] {
        let output = pmcd.client("pmstore").args([metric, mean]).output();
        assert_eq!(pmcd.of_process(metric, puppet.pid()), Some(after), "{output}");
    }
    // The first block ends the countdown that was drawn from the old mean.
    puppet.order(&["leak 1 1000000", "free 1", "leak 7 24"]);
    let table = scratch.rtrace(&["stat", "-p", &puppet.pid().to_string()]).succeed().stdout;
    let row = table.lines().find(|line| line.contains("hoard puppet.c:")).expect(&table);
    assert!(
        row.replace('~', "").split_whitespace().take(4).eq(["memory", "7", "168", "B"]),
        "{table}"
    );
}

#[test]
fn of_a_large_tree_the_text_shows_the_process_that_holds_most() {
    let scratch = Scratch::new();
    scratch.compile("puppet.c", "puppet", &[]);
    let script =
        "for n in 1 2 3 4 5 777 6 7 8 9 10 11; do echo leak $n 24 > in; ./puppet < in; done";
    let stat = |flags: &[&str]| {
        scratch.rtrace(&["stat"]).args(flags).args(["sh", "-c", script]).succeed().stderr
    };
    let (short, long) = (stat(&[]), stat(&["--all"]));
    assert_eq!([&short, &long].map(|text| text.matches("puppet (pid").count()), [2, 12], "{short}");
    assert!(short.contains(" 777 ") && short.contains("--all shows each"), "{short}");
}
