//! An incident on a real server, from the verdict to the evidence that a kill leaves.

use qa::{Pmcd, Scratch, marked_line, servers, wait_for};
use rustix::process::Signal;

#[test]
#[ignore = "needs redis"]
fn a_leak_in_redis_is_followed_from_its_verdict_to_its_dead_process() {
    let (scratch, line) = (Scratch::new(), marked_line("soak/planted.c", "note_work"));
    let planted = scratch.compile("soak/planted.c", "planted.so", &["-DBYTES=4096"]);
    let pmcd = Pmcd::start(&scratch);
    let redis = scratch.traced(&servers::redis(&scratch).env("LD_PRELOAD", planted));
    let (redis, client) = servers::start_redis(&scratch, &redis);
    let fill = "for n = 1, 50000 do redis.call('set', 'key' .. n, 'value' .. n) end";
    client.clone().args(["eval", fill, "0"]).succeed();
    let load = client.clone().args(["-r", "-1", "-i", "0.005", "get", "key7"]);
    let _load = load.under(scratch.shell(r#"exec "$@" >/dev/null"#).arg("bash")).spawn();
    let (pid, rtrace) = (redis.pid().to_string(), |words: &str| {
        scratch.rtrace(&[]).args(words.split(' ')).succeed()
    });

    wait_for("the verdict", || {
        pmcd.values("rtrace.leak.line").into_values().find(|it| *it == line)
    });

    rtrace(&format!("snapshot -p {pid} -o before"));
    client.args(["-r", "3000", "get", "key7"]).succeed();
    rtrace("snapshot --program redis-server -o after");
    let diff = rtrace("diff before after").stdout;
    let first = diff.lines().find(|row| row.starts_with("  1. ")).expect(&diff);
    assert!(
        first.contains("memory ~+")
            && first.ends_with(&line)
            && !diff.contains(&format!("{line}\n     uncertain")),
        "{diff}"
    );
    let picture = rtrace("plot flame after -o -").stdout;
    assert!(picture.contains("note_work: about ") && picture.contains("aeMain"), "{picture}");

    redis.signal(Signal::KILL);
    redis.finish();
    let alert =
        wait_for("the alert", || pmcd.text("rtrace.kill.alert", &format!("redis-server/{pid}")));
    assert!(alert.contains(&format!("was killed while its program leaked from {line}")), "{alert}");
    let command = alert.split_once(" run ").unwrap().1.replace("rtrace stat", "\"$0\" stat");
    let text = scratch.shell(&command).arg(scratch.installed("usr/bin/rtrace")).succeed().stdout;
    let first = text.lines().skip_while(|row| !row.contains("top sites")).nth(1).expect(&text);
    assert!(
        text.contains("was killed while its program leaked") && first.contains(&line),
        "{text}"
    );
    rtrace(&format!("snapshot -p {pid} -o dead"));
    assert_eq!(
        scratch.report(&["diff", "before", "dead", "--group", "line"], None).json["sites"][0]["name"],
        line
    );
}
