//! `rtrace diff`, on runs of a program whose leak is known.

use qa::Scratch;
use serde_json::{Value, json};

fn record(scratch: &Scratch, name: &str, repeats: &str) {
    scratch.rtrace(&["record", "-qo", name, "./server", repeats]).succeed();
}

fn diff(scratch: &Scratch, words: &[&str]) -> Value {
    let output = scratch.rtrace(&["diff", "--json", "-"]).args(words).succeed();
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn a_small_leak_comes_before_a_large_cache_and_a_pool_that_fills() {
    let scratch = Scratch::new();
    scratch.compile("answers/server.c", "server", &["-pie", "-fPIE"]);
    ["1", "4", "16"].iter().for_each(|repeats| record(&scratch, repeats, repeats));
    let document = diff(&scratch, &["1", "4", "16"]);
    let sites = document["sites"].as_array().unwrap().iter();
    let sites = sites
        .map(|at| json!([at["stack"][0]["function"], at["trend"], at["series"]["live.count"]]));
    assert_eq!(
        sites.collect::<Value>(),
        json!([
            ["remember_client", "growing", [1, 4, 16]],
            ["read_settings", "growing", [1, 4, 16]],
            ["grow_pool", "uneven", [1, 4, 4]],
            ["fill_cache", "steady", [1000, 1000, 1000]],
        ])
    );
    assert_eq!(document["sites"][0]["metrics"]["growth.requested"], 15 * 24);
    assert_eq!(document["sizes"][0]["size"], 24);

    let text = scratch.rtrace(&["diff", "--repeats", "1,4,16", "1", "4", "16"]).succeed().stdout;
    assert!(text.contains("1. memory +360 B in +15 by malloc from remember_client"), "{text}");
    assert!(
        text.contains("+24.0 B in +1.00 for each repeat") && !text.contains("fill_cache"),
        "{text}"
    );
    assert_eq!(
        diff(&scratch, &["16", "4", "-r", "file"])["sites"][0]["metrics"]["growth.count"],
        -12
    );

    // Another build has other addresses and the same lines.
    scratch.compile("answers/server.c", "server", &["-falign-functions=256", "-no-pie"]);
    record(&scratch, "rebuilt", "4");
    let text = scratch.rtrace(&["diff", "4", "rebuilt"]).succeed().stdout;
    assert!(text.contains("No site changed."), "{text}");
}

#[test]
fn stripped_sites_match_by_offset_and_faults_are_named() {
    let scratch = Scratch::new();
    scratch.compile("answers/server.c", "server", &["-pie", "-fPIE", "-s"]);
    ["4", "16"].iter().for_each(|repeats| record(&scratch, repeats, repeats));
    assert_eq!(
        diff(&scratch, &["4", "16"])["sites"][0]["series"]["live.requested"],
        json!([96, 384])
    );

    let says = |words: &[&str], text| {
        scratch.rtrace(&["diff"]).args(words).output().says(text).status.success()
    };
    assert!(says(&["4", "16", "-s", "7"], "16: no event matches the filters"));
    assert!(!says(&["4", "16", "--repeats", "4,4"], "2 rising numbers"));
    assert!(!says(&["4", "16", "--json", "4"], "it is the trace"));
    assert!(!says(&["4", "absent"], "cannot read absent"));
}

#[test]
fn two_builds_are_compared_by_each_figure_though_every_line_has_moved() {
    let scratch = Scratch::new();
    for (name, flag) in [("old", "-UNEW"), ("new", "-DNEW")] {
        scratch.compile("answers/builds.c", "server", &[flag]);
        record(&scratch, name, "");
    }
    let sites = |words: &[&str], key: &str| {
        let document = diff(&scratch, &[words, &["old", "new"]].concat());
        let sites = document["sites"].as_array().unwrap().iter();
        sites.map(|at| json!([at["stack"][0]["function"], at["series"][key]])).collect::<Vec<_>>()
    };
    for group in ["stack", "line"] {
        let mut held = sites(&["--group", group], "live.requested");
        held.sort_by_key(Value::to_string);
        assert_eq!(held, [json!(["cache", [1 << 20, 1 << 20]]), json!(["cache", [3000, 3000]])]);
    }
    assert_eq!(sites(&["--by", "peak"], "peak.requested")[0], json!(["work", [100, 5_000_000]]));
    let most = json!(["work", [1000, 100_000_000]]);
    assert_eq!(sites(&["--by", "allocated"], "alloc.requested")[0], most);
    assert_eq!(sites(&["--by", "count"], "alloc.count")[0], json!(["crumble", [1, 1000]]));
    let text = scratch.rtrace(&["diff", "--by", "peak", "old", "new"]).succeed().stdout;
    assert!(text.starts_with("At the peak") && !text.contains("cache"), "{text}");
}

/// The requested bytes in each trace, for each line of the heap that changed.
fn changed_lines(scratch: &Scratch) -> Vec<Value> {
    let document = diff(
        scratch,
        &["old", "new", "--by", "allocated", "--group", "line", "-s", "100-", "-r", "memory"],
    );
    let sites = document["sites"].as_array().unwrap().iter();
    let own = sites.filter(|it| it["name"].as_str().unwrap().starts_with("work "));
    own.filter(|it| it["trend"] != "steady")
        .map(|it| it["series"]["alloc.requested"].clone())
        .collect()
}

#[test]
fn a_new_call_among_like_ones_is_the_only_change() {
    let scratch = Scratch::new();
    for (trace, new_line) in [("old", ""), ("new", "free(malloc(70000));\n")] {
        let text = format!(
            "#include <stdlib.h>\nvoid work(void) {{\n{new_line}free(malloc(100));\nfree(malloc(5000));\n}}\n\
             int main(void) {{ work(); }}\n"
        );
        scratch.compile(scratch.write("a.c", text).to_str().unwrap(), "a", &["-O0"]);
        scratch.rtrace(&["record", "-qo", trace, "./a"]).succeed();
    }
    assert_eq!(changed_lines(&scratch), [json!([0, 70000])]);
}

#[test]
#[ignore = "needs Python"]
fn lines_of_python_match_after_an_edit_and_not_after_another_branch() {
    let scratch = Scratch::new();
    let text = "import sys\ndef work():\n    if sys.argv[1] == 'a':\n        bytes(100000)\n    else:\n        bytes(100000)\nwork()\n";
    let record = |trace, text: &str, branch| {
        scratch.write("s.py", text);
        scratch.rtrace(&["record", "-qfo", trace, qa::workload::PYTHON, "s.py", branch]).succeed();
    };
    record("old", text, "a");
    record("new", &format!("# One more line.\n{text}"), "a");
    assert_eq!(changed_lines(&scratch), [] as [Value; 0]);
    record("new", text, "b");
    assert_eq!(changed_lines(&scratch).len(), 2);
}
