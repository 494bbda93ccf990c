//! Processes in containers, as the host sees them.

use std::fs;

use qa::attaches::{assert_right, attach};
use qa::namespaces::{can_unshare, unshared};
use qa::puppet::{start_puppet, traced_puppet};
use qa::{Cmd, Pmcd, Scratch, procfs, require, require_namespaces, wait_for};

use crate::attach::names_the_leak;
use crate::services::drop_in;

#[test]
#[ignore = "needs containers"]
fn a_process_in_a_container_appears_under_its_host_pid() {
    let scratch = Scratch::with_install("stage");
    require_namespaces!(&scratch);
    let pmcd = Pmcd::start(&scratch);
    let mut script = "mount -t tmpfs none /opt; mount -t tmpfs none /run\n".to_owned();
    for volume in drop_in(&scratch, "container.conf", "Volume=") {
        let [from, to, ..] = volume.split(':').collect::<Vec<_>>()[..] else { panic!("{volume}") };
        let from = from.replace("/run/rtrace", "$RTRACE_DIR");
        script += &format!("mkdir {to}; mount --bind \"{from}\" {to}\n");
    }
    script += "mount -t tmpfs none /dev/shm; echo $$; exec env \"$@\" ./puppet";
    let container = unshared(&scratch, &["-pfi", "--mount-proc", "--kill-child"], &script);
    scratch.compile("puppet.c", "puppet", &[]);
    let mut container = container.args(drop_in(&scratch, "container.conf", "Environment=")).spawn();
    container.expect_line("1");
    container.expect_line("ready");
    container.order(&["leak 31 56"]);

    let pid = procfs::only_child(container.pid());
    let only = (format!("{pid:06} puppet"), "31".to_owned());
    assert_eq!(pmcd.values("rtrace.memory.live.count"), [only].into());
    scratch.stat_pid(pid).complete().only().has("memory", &[("live.count", 31)]);
}

#[test]
#[ignore = "needs containers"]
fn ledgers_in_a_containers_own_directory_are_found_and_labelled() {
    require!(qa::is_root() || !procfs::has_yama(), "Yama forbids attaching");
    let scratch = Scratch::with_install("stage");
    require_namespaces!(&scratch);
    scratch.compile("puppet.c", "puppet", &[]);
    let contained = |script: &str| {
        let script = format!("mount -t tmpfs none /dev/shm; unset RTRACE_DIR; {script}");
        let running = unshared(&scratch, &["-pf", "--mount-proc", "--kill-child"], &script).ready();
        (procfs::only_child(running.pid()), running)
    };
    // This one has no file of rtrace's.
    let (late, mut bare) = contained("mount -t tmpfs none stage; exec ./puppet");
    let (early, mut preloaded) = contained("exec stage/usr/bin/rtrace run -- ./puppet");
    attach(&scratch, late);
    bare.order(&["leak 31 56"]);
    preloaded.order(&["leak 17 56"]);

    let pcp = scratch.rtrace(&["pcp", "--", "pminfo", "-fl", "rtrace.memory.alloc.count"]);
    let pcp = pcp.env("RTRACE_CONTAINERS", "");
    for (pid, blocks) in [(late, 31), (early, 17)] {
        scratch.stat_pid(pid).complete().only().has("memory", &[("alloc.count", blocks)]);
        let value = format!("\"{pid:06} puppet\"] value {blocks}\n");
        let text = wait_for("its instance", || {
            Some(pcp.succeed().stdout).filter(|it| it.contains(&value))
        });
        let labels = text.lines().find(|it| it.contains(&format!("\"pid\":{pid}")));
        assert!(labels.is_some_and(|it| it.contains("\"container\":\"")), "{text}");
    }
    let off = pcp.env("RTRACE_CONTAINERS", "off").succeed();
    assert!(!off.stdout.contains("puppet"), "{off}");
}

#[test]
#[ignore = "needs containers"]
fn no_link_or_mount_in_a_container_leads_to_a_ledger_of_the_host() {
    let scratch = Scratch::with_install("stage");
    require_namespaces!(&scratch);
    let host = start_puppet(&traced_puppet(&scratch), &[]);
    let scripts = [
        "mkdir -p d; mount -t tmpfs none d; ln -s \"$RTRACE_DIR\" d/shm; mount --rbind d /dev",
        "mkdir -p m; mount --bind \"$RTRACE_DIR\" m; mount -t tmpfs none /dev/shm; ln -s \"$PWD\"/m/* /dev/shm",
        "mount --bind \"$RTRACE_DIR\" /dev/shm",
    ];
    let _containers =
        scripts.map(|it| unshared(&scratch, &[], &format!("{it}; exec ./puppet")).ready());
    let pcp = scratch.rtrace(&["pcp", "--", "pminfo", "-f", "rtrace.process.command"]);
    let instance = format!("{:06} puppet", host.pid());
    assert!(pcp.succeed().stdout.contains(&instance));
    let output = pcp.env("RTRACE_DIR", scratch.dir()).env("RTRACE_CONTAINERS", "").succeed();
    assert!(!output.stdout.contains(&instance), "{output}");
}

#[test]
#[ignore = "needs containers"]
fn a_containers_ledger_is_opened_with_its_processs_rights() {
    let scratch = Scratch::with_install("stage");
    require!(qa::is_root() && can_unshare(&scratch), "needs root and namespaces");
    scratch.compile("drops_root.c", "daemon", &[]);
    let _host = start_puppet(&traced_puppet(&scratch), &[]);
    let copy = |mode| {
        let files = "from=$(echo \"$RTRACE_DIR\"/*.ledger); to=/dev/shm/${from##*/}; exec 3<$from";
        format!(
            "{files}; mount -t tmpfs none /dev/shm; cat <&3 >$to; chmod {mode} $to; exec ./daemon $to"
        )
    };
    let own =
        "mount -t tmpfs none /dev/shm; unset RTRACE_DIR; exec stage/usr/bin/rtrace run -- ./daemon";
    for (script, is_read) in [(own.into(), true), (copy(644), true), (copy(600), false)] {
        let daemon = scratch.command("unshare").args(["-m", "bash", "-c", &script]).ready();
        let pid = daemon.pid().to_string();
        let stat = scratch.rtrace(&["stat", "-n", "0", "-p", &pid]).succeed();
        assert_eq!(stat.stderr.contains("/proc knows"), !is_read, "{script}: {stat}");

        let pcp = scratch.rtrace(&["pcp", "--", "pminfo", "-f", "rtrace.process.command"]);
        let pcp = pcp.env("RTRACE_DIR", scratch.dir()).env("RTRACE_CONTAINERS", "");
        let is_listed = || pcp.succeed().stdout.contains(&format!("inst [{pid} or"));
        match is_read {
            true => wait_for("its instance", || is_listed().then_some(())),
            false => assert!(!is_listed()),
        }
    }
}

/// podman, with the program `name` alone in its root. The scratch's ledgers are in `/run/rtrace`.
fn podman(scratch: &Scratch, name: &str, flags: impl IntoIterator<Item = String>) -> Cmd {
    scratch.shell("mkdir root; cp -L --parents /lib/x86_64-linux-gnu/libc.so.6 /lib64/ld-linux-x86-64.so.2 root").succeed();
    scratch.compile(&format!("{name}.c"), &format!("root/{name}"), &[]);
    let script = r#"mount -t tmpfs none /run; mkdir /run/rtrace; mount --bind "$RTRACE_DIR" /run/rtrace
        mount -t tmpfs none /dev/shm; mount -t tmpfs none /var/lib; mount -t cgroup2 none /sys/fs/cgroup
        exec podman --storage-driver vfs --runtime crun --cgroup-manager cgroupfs --events-backend none \
            run -i --rm --cgroups=disabled --network=none --ulimit nofile=1024 --ulimit nproc=1024 \
            --pidfile "$PWD/pid" "$@""#;
    let podman = scratch.command("unshare").args(["-m", "sh", "-ec", script, "sh"]).args(flags);
    podman.arg("--rootfs").arg(scratch.path("root")).arg(format!("/{name}"))
}

fn podmans_pid(scratch: &Scratch) -> u32 {
    wait_for("the pid", || fs::read_to_string(scratch.path("pid")).ok()?.parse().ok())
}

#[test]
#[ignore = "needs podman"]
fn an_attach_from_the_host_names_a_leak_in_podman() {
    let scratch = Scratch::with_install("stage");
    require!(qa::is_root() && can_unshare(&scratch), "it takes root and namespaces");
    let container = podman(&scratch, "busy", []).arg("leak").ready();
    names_the_leak(&scratch, podmans_pid(&scratch));
    assert_right(container);
}

#[test]
#[ignore = "needs podman"]
fn podman_runs_a_container_with_the_drop_in_under_its_default_filter() {
    let scratch = Scratch::with_install("stage");
    require!(qa::is_root() && can_unshare(&scratch), "it takes root and namespaces");
    let flags = |key, flag| {
        drop_in(&scratch, "container.conf", key).into_iter().map(move |it| format!("{flag}={it}"))
    };
    let flags = flags("Volume=", "--volume").chain(flags("Environment=", "--env"));
    let podman = podman(&scratch, "puppet", flags);
    let (pmcd, container) = (Pmcd::start(&scratch), start_puppet(&podman, &["leak 31 56"]));

    let pid = podmans_pid(&scratch);
    assert_eq!(procfs::number(pid, "Seccomp"), 2);
    assert_eq!(pmcd.of_process("rtrace.memory.live.count", pid), Some(31));
    let stat = scratch.report(&["stat", "-p", &pid.to_string()], None);
    stat.complete().only().has("memory", &[("live.bytes", 31 * 56)]);
    assert!(container.finish().status.success());
}
