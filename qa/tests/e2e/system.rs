//! The Debian package, `Install` and `Remove`, against a system pmcd in a copy of this machine.

use std::fs;

use qa::puppet::start_puppet;
use qa::{Cmd, Running, Scratch, require, source, wait_for};

use crate::install::{HIDE_CHECKOUT, every_module, runs_every_module, with_checkout};

/// Changes go to overlays. PCP's scripts signal processes by name, so the pids are private too.
const BOOT: &str = r#"
    ip link set lo up
    mkdir layers
    for dir in "$PWD/layers" /run /dev/shm; do mount -t tmpfs none "$dir"; done
    for dir in etc var usr; do
        mkdir layers/$dir layers/$dir.work
        mount -t overlay none -o "lowerdir=/$dir,upperdir=$PWD/layers/$dir,workdir=$PWD/layers/$dir.work" /$dir
    done
    echo '-i 127.0.0.1' >> /etc/pcp/pmcd/pmcd.options
"#;
const PMDA: &str = "/var/lib/pcp/pmdas/rtrace";

/// Private mount, network and pid namespaces, which end with all their processes on drop.
struct Machine<'a> {
    scratch: &'a Scratch,
    init: Running,
}

impl<'a> Machine<'a> {
    fn boot(scratch: &'a Scratch) -> Self {
        let script = format!("{BOOT}{HIDE_CHECKOUT}; echo up; read -r");
        let unshare = scratch.command("unshare").args(["-mnpf", "--mount-proc", "--kill-child"]);
        let mut init = with_checkout(unshare).args(["bash", "-ec", &script]).spawn();
        init.expect_line("up");
        Self { scratch, init }
    }

    /// A launcher for commands inside it.
    fn enter(&self) -> Cmd {
        let spaces = [("mount", "mnt"), ("net", "net"), ("pid", "pid_for_children")]
            .map(|(flag, file)| format!("--{flag}=/proc/{}/ns/{file}", self.init.pid()));
        let env = self.scratch.command("nsenter").args(spaces).args(["env", "-i", "-C"]);
        env.arg(self.scratch.dir()).args(["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PCPQA_SYSTEMD=no"])
    }

    /// Runs a script that must succeed, and gives all its output. Daemons may outlive it.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let detached = r#"log=$(mktemp -p .); setsid -w bash -ec "$0" </dev/null >"$log" 2>&1
            status=$?; cat "$log"; exit $status"#;
        self.enter().args(["sh", "-c", detached, script]).succeed().stdout
    }

    /// Whether pmcd has the blocks of the puppet.
    fn counts(&self) -> bool {
        self.run("pminfo -f rtrace.memory.live.count || true").contains(" puppet\"] value 42\n")
    }

    #[track_caller]
    fn assert_unregistered(&self) {
        let left = "grep -l rtrace /etc/pcp/pmcd/pmcd.conf /var/lib/pcp/pmns/root || true";
        assert_eq!(self.run(left), "");
        assert!(self.run("pminfo rtrace || true").contains("Unknown metric name"));
        self.run("pminfo -v pmcd.version; ! pgrep -x pmdartrace");
    }
}

#[test]
#[ignore = "builds and installs a package"]
fn the_package_and_the_scripts_register_the_pmda_and_remove_it() {
    let scratch = Scratch::new();
    let allowed = scratch.command("unshare").args(["-mnpf", "true"]).output().status.success();
    require!(qa::is_root() && allowed, "a system pmcd needs root and namespaces");
    let host = || (fs::read("/etc/pcp/pmcd/pmcd.conf").unwrap(), fs::exists(PMDA).unwrap());
    let before = host();
    // Without cargo, make packs what has been built, and disturbs no other test.
    let make = scratch.command("make").env("MAKEFLAGS", "").arg("-C").arg(source(""));
    make.args(["deb", "CARGO=no-cargo", &format!("DEB_DIR={}", scratch.dir().display())]).succeed();
    scratch.shell("lintian --allow-root --fail-on error rtrace_*.deb").succeed();
    let (program, puppet) = (every_module(&scratch), scratch.program("puppet.c", &[]));
    let machine = Machine::boot(&scratch);
    let install = "dpkg --no-triggers -i rtrace_*.deb";

    // While pmcd is stopped, the package leaves the registration to its next start.
    machine.run(install);
    runs_every_module(&scratch, &machine.enter().arg("rtrace"), &program);
    let traced = puppet.under(machine.enter().args(["rtrace", "run", "--"]));
    let _puppet = start_puppet(&traced, &["leak 42 56"]);
    machine.run("/etc/init.d/pmcd start");
    let is_pending = || machine.run(&format!("ls -A {PMDA}")).contains(".NeedInstall");
    wait_for("pmcd to register the PMDA", || (!is_pending()).then_some(()));
    assert!(machine.counts());
    assert!(machine.run("rtrace doctor $(pgrep -x puppet)").contains("pmcd has it"));

    machine.run(&format!("cd {PMDA}; ./Remove"));
    machine.assert_unregistered();
    assert!(machine.run("rtrace doctor").contains("./Install"));

    // An administrator's own domain and options.
    let log = machine.run(&format!(
        "mkdir -p /etc/pcp/rtrace; echo '--log /run/own.log # here' > /etc/pcp/rtrace/pmda.options
         cd {PMDA}; sed -i s/484/400/ domain.h; ./Install; rm -r /etc/pcp/rtrace"
    ));
    assert!(log.contains("metrics and") && !log.contains("Error"), "{log}");
    assert!(machine.counts() && machine.run("cat /run/own.log").contains("domain 400"));
    assert!(machine.run("pminfo -mt rtrace.memory.live.count").contains("PMID: 400.0.6 ["));

    // An upgrade under a running pmcd takes effect at once.
    machine.run(install);
    assert!(machine.counts() && !is_pending());
    assert!(machine.run("pminfo -m rtrace.memory.live.count").contains("PMID: 484.0.6"));

    let log = machine.run("dpkg --no-triggers --purge rtrace");
    assert!(!log.contains("not empty"), "{log}");
    machine.assert_unregistered();
    assert_eq!(machine.run("find layers -mindepth 2 -iname '*rtrace*' ! -type c"), "");
    assert!(host() == before, "the host has changed");
}
