//! Real programs do under rtrace what they do without it, and are counted.

use qa::servers::{redis, start_redis};
use qa::{Cmd, Report, Scratch, source, wait_for, workload};

/// Asserts that `cmd` succeeds with the same output when traced, and that `names` are counted.
#[track_caller]
fn unchanged(scratch: &Scratch, cmd: &Cmd, names: &[&str]) -> Report {
    let bare = cmd.succeed();
    let stat = scratch.stat(cmd);
    assert_eq!(stat.complete().output.stdout, bare.stdout);
    assert!(stat.output.stderr.starts_with(&bare.stderr), "{stat}");
    for name in names {
        let counted = stat.named(name).iter().any(|image| image.metric("memory.alloc.count") > 0);
        assert!(counted, "{name} is not counted: {stat}");
    }
    stat
}

#[test]
#[ignore = "needs real programs"]
fn bash() {
    let scratch = Scratch::new();
    let script = r#"
        trap 'echo leaving' EXIT
        declare -A squares
        for n in {1..20}; do squares[$n]=$(( n * n )); done
        printf '%s\n' "${squares[@]}" | sort -n | head -3 | diff - <(seq 3); wait
        coproc cat; echo round trip >&"${COPROC[1]}"; read -r line <&"${COPROC[0]}"; echo "$line"
        exec {COPROC[1]}>&-; wait
        (exit 3) & wait $!; echo "status $?" >&2
    "#;
    unchanged(&scratch, &scratch.shell(script), &["bash", "sort", "diff"]);
}

#[test]
#[ignore = "needs real programs"]
fn git() {
    let scratch = Scratch::new();
    let script = "
        set -e; rm -rf repo copy; git init -q -b main repo; cd repo
        export GIT_{AUTHOR,COMMITTER}_{NAME=qa,EMAIL=qa@localhost,DATE='2020-01-01T00:00Z'}
        for n in 1 2 3; do seq $((n * 500)) > numbers; git add .; git commit -qm $n; done
        git gc -q; git clone -q --no-local . ../copy; git -C ../copy log --stat; git fsck
    ";
    let cmd = scratch.shell(script).env("GIT_CONFIG_GLOBAL", "/dev/null");
    unchanged(&scratch, &cmd, &["git"]);
}

#[test]
#[ignore = "needs real programs"]
fn python() {
    let scratch = Scratch::new();
    let script = "
import concurrent.futures as futures, ctypes, hashlib, sqlite3, subprocess
print(subprocess.run(['echo', 'child'], capture_output=True).stdout)
for pool in futures.ProcessPoolExecutor, futures.ThreadPoolExecutor:
    with pool(2) as workers:
        print(list(workers.map(hex, range(20))))
print(hashlib.sha256(b'x').hexdigest(), ctypes.CDLL(None).abs(-4))
print(sqlite3.connect(':memory:').execute('select 6 * 7').fetchall())
";
    unchanged(&scratch, &scratch.command(workload::PYTHON).args(["-c", script]), &["python3"]);
}

#[test]
#[ignore = "needs real programs"]
fn parallel_make_with_gcc() {
    let scratch = Scratch::new();
    scratch.write("Makefile", "sum: sum.o one.o two.o\n");
    scratch.write("sum.c", "int one(void), two(void); int main(void) { return one() + two(); }");
    scratch.write("one.c", "int one(void) { return 1; }");
    scratch.write("two.c", "int two(void) { return 2; }");
    let build =
        scratch.shell("make -sBj2 CC=gcc && cksum sum; ./sum; echo $?").env("MAKEFLAGS", "");
    let stat = unchanged(&scratch, &build, &["make", "gcc", "as", "ld"]);
    assert!(stat.output.stdout.ends_with("\n3\n"), "{stat}");
    assert_eq!(stat.named("cc1").len(), 3);
}

#[test]
#[ignore = "needs real programs"]
fn redis_on_jemalloc() {
    let scratch = Scratch::new();
    let (server, client) = start_redis(&scratch, &scratch.traced(&redis(&scratch)));
    let ask = |words: &[&str]| client.clone().args(words).succeed().stdout;
    let live = || scratch.stat_pid(server.pid()).complete().only().metric("memory.live.count");
    assert!(ask(&["info", "memory"]).contains("mem_allocator:jemalloc"));

    let empty = live();
    ask(&["eval", "for n = 1, 20000 do redis.call('set', 'key' .. n, 'value' .. n) end", "0"]);
    assert_eq!(ask(&["get", "key777"]), "value777\n");
    assert!(live() - empty >= 20_000);

    // Saving in the background forks.
    ask(&["bgsave"]);
    wait_for("the save", || scratch.path("dump.rdb").exists().then_some(()));
    ask(&["flushall", "sync"]);
    assert!(live() - empty < 1000);

    ask(&["shutdown", "nosave"]);
    assert!(server.finish().status.success());
}

#[test]
#[ignore = "needs real programs"]
fn node() {
    let scratch = Scratch::new();
    let script = "
        const rows = Array.from({length: 50000}, (_, n) => ({n, text: 'row ' + n}));
        console.log(require('child_process').execSync('echo child').toString());
        require('zlib').gzip(JSON.stringify(rows), (_, packed) => console.log(packed.length));
    ";
    unchanged(&scratch, &scratch.command("node").args(["-e", script]), &["node"]);
}

#[test]
#[ignore = "needs real programs"]
fn java() {
    let scratch = Scratch::new();
    let java = scratch.command("java").arg(source("qa/programs/Words.java"));
    assert_eq!(unchanged(&scratch, &java, &["java"]).output.stdout, "977\n");
}

#[test]
#[ignore = "needs real programs"]
fn rust() {
    let scratch = Scratch::new();
    scratch.command("rustc").arg("--edition=2021").arg(source("qa/programs/boxes.rs")).succeed();
    let live = |count: &str| {
        let stat = unchanged(&scratch, &scratch.command("./boxes").arg(count), &["boxes"]);
        stat.only().metric("memory.live.count")
    };
    assert_eq!(live("5000") - live("0"), 5000);
}
