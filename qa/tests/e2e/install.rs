//! The ways to install rtrace.

use std::fs;

use qa::{Scratch, source, target_dir};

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

#[test]
fn cargo_installs_from_git() {
    let scratch = Scratch::new();
    // A repository of the working tree as it is. It is kept, and the build shares the target
    // directory, so that cargo compiles no dependency again and nothing for an unchanged tree.
    let repository = target_dir().join("install-test.git");
    let snapshot = "git init -q; git add -A; git diff --cached --quiet ||
        git -c user.name=qa -c user.email=qa@localhost commit -qm snapshot";
    (scratch.shell(&format!("set -e; cd \"$GIT_WORK_TREE\"; {snapshot}")))
        .env("GIT_DIR", &repository)
        .env("GIT_WORK_TREE", source(""))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .succeed();

    let url = format!("file://{}", repository.display());
    let install = scratch.command(env!("CARGO")).args(["install", "--locked", "--root", "root"]);
    let install = install.args(["--git", &url, "rtrace", "--target-dir"]).arg(target_dir());
    // A build has no deadline.
    let output = install.to_std().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let stat = scratch.command("root/bin/rtrace").args(["stat", "--json", "stat.json", "--"]);
    let output = scratch.program("leak.c", &[]).arg("4").under(stat).output();
    let stat = qa::Report::read(&scratch.path("stat.json"), output);
    stat.complete().only().has("memory", &[("live.count", 4)]);
}
