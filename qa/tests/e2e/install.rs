//! The ways to install rtrace.

use std::fs;
use std::path::PathBuf;

use qa::namespaces::unshared;
use qa::{Cmd, Report, Scratch, require_namespaces, source, target_dir};
use tempfile::TempDir;

use crate::separate_modules::against;

/// Puts the build folder and the checkout out of reach, in a private mount namespace.
pub const HIDE_CHECKOUT: &str =
    r#"for dir in "$TARGET" "$CHECKOUT"; do mount -t tmpfs none "$dir"; done"#;

/// Gives a command the variables of [`HIDE_CHECKOUT`].
pub fn with_checkout(cmd: Cmd) -> Cmd {
    cmd.env("TARGET", target_dir()).env("CHECKOUT", source(""))
}

/// A program that gives every module something to count.
pub fn every_module(scratch: &Scratch) -> Cmd {
    against(scratch, "gobject-2.0 Qt5Core", "everything.cpp", "everything")
}

/// Asserts that the command `rtrace` counts, records and reports on [`every_module`].
#[track_caller]
pub fn runs_every_module(scratch: &Scratch, rtrace: &Cmd, program: &Cmd) {
    let with = |words: &str| rtrace.clone().args(words.split(' '));
    program.under(with("record -e all -f -o trace --")).succeed();
    for command in
        [program.under(with("stat -e all --json out --")), with("report --json out trace")]
    {
        let report = Report::read(&scratch.path("out"), command.succeed());
        let process = report.complete().only();
        for resource in ["file.fp", "mapping.file", "shmsysv.address", "gobject", "qobject"] {
            process.has(resource, &[("live.count", 3)]);
        }
        for metric in ["memory.live.bytes", "memtransfer.alloc.bytes"] {
            assert!((3_000_009..4_000_000).contains(&process.metric(metric)), "{report}");
        }
    }
}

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
/// Also gives a configuration file that leaves those unoptimised, which saves minutes.
fn target_with_dependencies(scratch: &Scratch) -> (TempDir, PathBuf) {
    let target = TempDir::new_in(target_dir()).unwrap();
    scratch.command("cp").arg("-a").arg(target_dir().join("release")).arg(target.path()).succeed();
    let cargo = |verb| {
        scratch.command(env!("CARGO")).args([verb, "--manifest-path"]).arg(source("Cargo.toml"))
    };
    let listing = cargo("metadata").args(["--no-deps", "--format-version=1"]).succeed().stdout;
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    let members = listing["packages"].as_array().unwrap().iter();
    let plain = members
        .clone()
        .map(|member| format!("profile.release.package.{}.opt-level = 0\n", member["name"]));
    let config = scratch.write("plain.toml", plain.collect::<String>());
    let members = members.flat_map(|member| ["-p", member["id"].as_str().unwrap()]);
    cargo("clean").args(members).args(["--release", "--target-dir"]).arg(target.path()).succeed();
    (target, config)
}

#[test]
#[ignore = "builds everything again"]
fn cargo_installs_from_git() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let (target, config) = target_with_dependencies(&scratch);
    let install = scratch
        .command(env!("CARGO"))
        .args(["install", "--locked", "--root", "root", "--config"])
        .arg(config)
        .env("CARGO_TERM_COLOR", "never");
    let install = install.args(["--git", &snapshot(&scratch), "rtrace", "pmdartrace"]);
    // A build has no deadline.
    let mut install = install.arg("--target-dir").arg(target.path()).to_std();
    let (program, output) = std::thread::scope(|scope| {
        let build = scope.spawn(|| install.output().unwrap());
        (every_module(&scratch), build.join().unwrap())
    });
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("Compiling resource"), "{log}");

    // The libraries are unpacked afresh, and leave nothing on the host.
    let script = format!("{HIDE_CHECKOUT}; mount -t tmpfs none /var/cache; exec \"$@\"");
    let rtrace = with_checkout(unshared(&scratch, &[], &script)).arg("root/bin/rtrace");
    runs_every_module(&scratch, &rtrace, &program);

    let pminfo = rtrace.args(["pcp", "--", "pminfo", "rtrace.memory"]);
    assert!(pminfo.succeed().stdout.contains("rtrace.memory.live.bytes"));
}
