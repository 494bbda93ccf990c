//! The ways to install rtrace.

use std::fs;

use qa::{Scratch, source, target_dir};
use tempfile::TempDir;

#[test]
fn the_installed_tree_uses_the_agent_beside_it() {
    let scratch = Scratch::with_install("moved");
    let maps = scratch.traced(&scratch.command("cat").arg("/proc/self/maps")).succeed().stdout;
    assert!(maps.contains(scratch.agent().canonicalize().unwrap().to_str().unwrap()), "{maps}");
}

#[test]
fn the_command_alone_serves_an_unprivileged_user() {
    let scratch = Scratch::unprivileged();
    fs::remove_dir_all(scratch.installed("usr/lib")).unwrap();
    let stat = scratch.stat(&scratch.program("leak.c", &[]).arg("4"));
    stat.complete().only().has("memory", &[("live.count", 4)]);
}

/// The URL of a repository that holds the working tree as it is. Its path is fixed, because
/// cargo keeps a clone of every URL.
fn snapshot(scratch: &Scratch) -> String {
    let repository = target_dir().join("install-test.git");
    let script = "set -e; cd \"$GIT_WORK_TREE\"; git init -q; git add -A
        git diff --cached --quiet || git -c user.name=qa -c user.email=qa@localhost commit -qm tree";
    (scratch.shell(script))
        .env("GIT_DIR", &repository)
        .env("GIT_WORK_TREE", source(""))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .succeed();
    format!("file://{}", repository.display())
}

/// A target directory in which the dependencies are built, and none of the workspace's crates.
/// The real one cannot be shared: cargo would take its crates for those of the checkout.
fn target_with_dependencies(scratch: &Scratch) -> TempDir {
    let target = TempDir::new_in(target_dir()).unwrap();
    scratch.command("cp").arg("-a").arg(target_dir().join("release")).arg(target.path()).succeed();
    let cargo = |verb| {
        scratch.command(env!("CARGO")).args([verb, "--manifest-path"]).arg(source("Cargo.toml"))
    };
    let listing = cargo("metadata").args(["--no-deps", "--format-version=1"]).succeed().stdout;
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    let members = listing["packages"].as_array().unwrap().iter();
    let members = members.flat_map(|member| ["-p", member["id"].as_str().unwrap()]);
    cargo("clean").args(members).args(["--release", "--target-dir"]).arg(target.path()).succeed();
    target
}

#[test]
fn cargo_installs_from_git() {
    let scratch = Scratch::new();
    let target = target_with_dependencies(&scratch);
    let install = scratch
        .command(env!("CARGO"))
        .args(["install", "--locked", "--root", "root"])
        .env("CARGO_TERM_COLOR", "never");
    let install = install.args(["--git", &snapshot(&scratch), "rtrace", "pmdartrace"]);
    // A build has no deadline.
    let output = install.arg("--target-dir").arg(target.path()).to_std().output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("Compiling resource"), "{log}");

    let stat = scratch.command("root/bin/rtrace").args(["stat", "--json", "stat.json", "--"]);
    let output = scratch.program("leak.c", &[]).arg("4").under(stat).output();
    let stat = qa::Report::read(&scratch.path("stat.json"), output);
    stat.complete().only().has("memory", &[("live.count", 4)]);

    let pminfo = scratch.command("root/bin/rtrace").args(["pcp", "--", "pminfo", "rtrace.memory"]);
    assert!(pminfo.succeed().stdout.contains("rtrace.memory.live.bytes"));
}
