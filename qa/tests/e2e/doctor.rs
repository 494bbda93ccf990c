//! `rtrace doctor`, and `rtrace stat -p` for a process without the agent.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use qa::namespaces::{can_unshare, unshared};
use qa::puppet::{start_puppet, traced_puppet};
use qa::{Cmd, NOBODY, Pmcd, Scratch, require, require_namespaces};

/// The doctor, with no pmcd to ask.
fn doctor(scratch: &Scratch) -> Cmd {
    scratch.rtrace(&["doctor"]).env("PMCD_SOCKET", scratch.path("no-pmcd"))
}

#[track_caller]
fn finds(doctor: &Cmd, status: i32, phrases: &[&str]) {
    let output = doctor.output();
    let has_all = phrases.iter().all(|phrase| output.stdout.contains(phrase));
    assert!(has_all && output.status.code() == Some(status), "not {phrases:?}: {output}");
}

/// Asserts the problem that the doctor finds in a command that runs `puppet.c`.
#[track_caller]
fn diagnoses(scratch: &Scratch, puppet: &Cmd, phrases: &[&str]) {
    let running = start_puppet(puppet, &[]);
    finds(&doctor(scratch).arg(running.pid().to_string()), 1, phrases);
}

#[test]
fn it_follows_a_process_as_far_as_pmcd() {
    let scratch = Scratch::new();
    let puppet = start_puppet(&traced_puppet(&scratch), &[]);
    let pid = puppet.pid().to_string();
    finds(&doctor(&scratch), 0, &["ledgers can be made", "no pmcd answers"]);
    finds(&doctor(&scratch).env("PCP_BINADM_DIR", "absent"), 0, &["PCP is not installed"]);
    finds(&doctor(&scratch).env("RTRACE_DIR", "absent"), 1, &["absent does not exist"]);

    let (pmcd, other) = (Pmcd::start(&scratch), Scratch::new());
    let asking = |pmcd: &Pmcd| doctor(&scratch).env("PMCD_SOCKET", &pmcd.socket).arg(&pid);
    finds(&asking(&pmcd), 0, &[&format!("pmcd has it as instance {:06}", puppet.pid())]);
    let elsewhere = format!("the PMDA watches {}, not", other.ledger_dir().display());
    finds(&asking(&Pmcd::start(&other)), 1, &[&elsewhere, "--directory"]);

    puppet.finish();
    assert!(!doctor(&scratch).arg(pid).output().says("there is no process").status.success());
}

#[test]
fn it_says_why_there_is_no_agent() {
    let scratch = Scratch::new();
    let puppet = scratch.program("puppet.c", &[]);
    diagnoses(&scratch, &puppet, &["started without the agent", "rtrace run"]);
    let wrong = puppet.clone().env("LD_PRELOAD", scratch.path("librtrace.so"));
    diagnoses(&scratch, &wrong, &["librtrace.so, which does not exist"]);
    let fixed = scratch.command(scratch.compile("puppet.c", "fixed", &["-static"]));
    diagnoses(&scratch, &scratch.traced(&fixed), &["statically linked"]);

    let script = r#"env -i sh -c 'echo $$; exec ./puppet'; true"#;
    let mut parent = scratch.traced(&scratch.shell(script)).spawn();
    let child = parent.read_line();
    parent.expect_line("ready");
    finds(&doctor(&scratch).arg(child), 1, &["lost the agent", "--keep"]);
}

#[test]
fn it_says_why_there_is_no_ledger_or_a_gap() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let puppet = scratch.program("puppet.c", &[]).env("LD_PRELOAD", scratch.agent());
    let with = |name, value: &str| puppet.clone().env(name, value);
    diagnoses(&scratch, &with("RTRACE_OFF", "1"), &["RTRACE_OFF is set"]);
    diagnoses(&scratch, &with("RTRACE_DIR", "absent"), &["absent does not exist"]);
    diagnoses(&scratch, &with("RTRACE_LEVEL", "loud"), &["does not know"]);
    let there = other.ledger_dir().to_str().unwrap();
    diagnoses(&scratch, &with("RTRACE_DIR", there), &[&format!("RTRACE_DIR={there}")]);
    let limited = puppet.under(scratch.command("prlimit").arg("--fsize=100"));
    diagnoses(&scratch, &limited, &["over 100 bytes"]);

    let running = start_puppet(&puppet, &[]);
    scratch.ledgers().iter().for_each(|ledger| fs::remove_file(ledger).unwrap());
    finds(&doctor(&scratch).arg(running.pid().to_string()), 1, &["was removed"]);
    scratch.rtrace(&["stat", "-p", &running.pid().to_string()]).output().says("RemoveIPC=");

    require_namespaces!(&scratch);
    let private = unshared(&scratch, &[], "mount -t tmpfs none \"$RTRACE_DIR\"; exec \"$@\"");
    diagnoses(&scratch, &puppet.under(private), &["private to its mount namespace"]);
}

#[test]
fn it_blames_selinux_where_that_confines_a_process_without_a_ledger() {
    let scratch = Scratch::new();
    require!(qa::is_root() && can_unshare(&scratch), "it takes root and namespaces");
    // It is refused its ledger, and then all seems well with the directory.
    let directory = scratch.path("later");
    let puppet = scratch.program("puppet.c", &[]).env("LD_PRELOAD", scratch.agent());
    let running = start_puppet(&puppet.env("RTRACE_DIR", &directory), &[]);
    fs::create_dir(directory).unwrap();
    let pid = running.pid().to_string();
    for (enforces, phrase) in
        [(0, "could not make one"), (1, "SELinux confines it as system_u:system_r:redis_t:s0")]
    {
        let script = format!(
            "mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux; echo {enforces} > /sys/fs/selinux/enforce
             mkdir -p attr; echo system_u:system_r:redis_t:s0 > attr/current; mount --bind attr /proc/{pid}/attr
             exec \"$@\""
        );
        finds(
            &doctor(&scratch)
                .arg(&pid)
                .under(scratch.command("unshare").args(["-m", "sh", "-ec", &script, "sh"])),
            1,
            &[phrase],
        );
    }
}

#[test]
fn it_tells_of_other_users_and_privileges() {
    require!(qa::is_root(), "it takes two users");
    let scratch = Scratch::with_install("stage");
    let puppet = scratch.program("puppet.c", &[]).env("LD_PRELOAD", scratch.agent());
    let roots = start_puppet(&puppet, &[]);
    finds(&doctor(&scratch).user(NOBODY).arg(roots.pid().to_string()), 1, &["another user"]);
    let closed = puppet.clone().user(NOBODY).env("RTRACE_DIR", scratch.path("stage"));
    diagnoses(&scratch, &closed, &["not writable for its user"]);

    std::os::unix::fs::chown(puppet.program(), Some(NOBODY), None).unwrap();
    fs::set_permissions(puppet.program(), fs::Permissions::from_mode(0o4755)).unwrap();
    diagnoses(&scratch, &puppet, &["setuid"]);
}

#[test]
fn stat_shows_what_the_kernel_knows_of_a_process_without_the_agent() {
    let scratch = Scratch::new();
    let script = "
import mmap, os, socket, sys
os.closerange(3, 1000)
kept = [socket.socketpair(), os.eventfd(0), os.open('.', 0), os.open('/dev/null', 0)]
data = os.open('the data', os.O_RDWR)
pages = mmap.mmap(data, 0)
pages.read()
print('ready', flush=True)
sys.stdin.read()";
    let data = scratch.write("the data", vec![1; 8 << 20]).canonicalize().unwrap();
    let python = start_puppet(&scratch.command(qa::workload::PYTHON).args(["-c", script]), &[]);
    let stat = scratch.stat_pid(python.pid());
    assert_eq!(stat.incomplete().warns("restart").only().get("memory.live.count"), None);
    // Python's mmap keeps a copy of the descriptor.
    let kinds = serde_json::json!(
        {"device": 1, "directory": 1, "eventfd": 1, "file": 2, "pipe": 3, "socket": 2}
    );
    assert_eq!(stat.json["descriptors"], kinds);
    assert_eq!(stat.json["resident"][0], serde_json::json!({"mapping": data, "bytes": 8 << 20}));
    let text = scratch.rtrace(&["stat", "-p", &python.pid().to_string()]).succeed().stdout;
    assert!(text.contains("2  socket\n") && text.contains("8.0 MiB  /"), "{text}");
}
