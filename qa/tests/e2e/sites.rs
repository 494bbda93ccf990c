//! Call sites, through a real pmcd and in `stat`.

use std::fs;

use qa::{NOBODY, Pmcd, Running, Scratch, require, wait_for};

use crate::real_programs::start_redis;

pub fn service(scratch: &Scratch, depth: &str) -> Running {
    let program = scratch.program("service.c", &[]).arg(depth).env("RTRACE_SAMPLE_BYTES", "8192");
    let mut running = scratch.traced(&program).spawn();
    running.expect_line("ready");
    running
}

/// The name of a site in a function of `service.c` that is on one line.
pub fn site_in(function: &str) -> String {
    let source = fs::read_to_string(qa::source("qa/programs/service.c")).unwrap();
    let line = source.lines().position(|it| it.contains(&format!("{function}(void)"))).unwrap();
    format!(" {function} service.c:{}", line + 1)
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
fn a_small_leak_comes_first_by_growth_among_a_thousand_larger_sites() {
    let scratch = Scratch::new();
    let (_service, pmcd) = (service(&scratch, "10"), Pmcd::start(&scratch));
    let leak = site_in("remember");
    let (name, _) = wait_until_first(&pmcd, "rtrace.site.memory.growth.bytes", &leak);
    wait_until_first(&pmcd, "rtrace.program.site.memory.growth.bytes", &leak);
    let stack = &pmcd.values("rtrace.site.memory.stack")[&name];
    assert!(stack.starts_with("xmalloc at ") && stack.contains(" <- main at "), "{stack}");

    let (name, rate) =
        wait_until_first(&pmcd, "rtrace.site.file.fd.growth.count", &site_in("reopen"));
    assert!((0.5..2.0).contains(&rate), "{rate}");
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
fn redis_on_jemalloc_grows_where_it_keeps_its_data() {
    let scratch = Scratch::new();
    let ((_server, client), pmcd) = (start_redis(&scratch), Pmcd::start(&scratch));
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
    let mut service = scratch.traced(&program).spawn();
    service.expect_line("ready");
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
