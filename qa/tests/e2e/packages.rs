//! `qa/install-packages`, against stand-ins for dpkg and apt that log what they are asked.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use qa::{Cmd, Scratch, source};

/// `present` is installed. apt offers `new` and `second`, but only once its lists are updated.
const STAND_INS: [(&str, &str); 4] = [
    ("dpkg-query", r#"[[ " $* " == *" present "* ]] && echo installed"#),
    ("apt-cache", r#"[[ -e updated && $2 =~ ^(new|second)$ ]] && echo "Candidate: 1.0""#),
    ("apt-get", r#"echo "$SYSTEMD_OFFLINE ${*:4}" >> log; touch updated"#),
    ("sudo", r#"echo -n "sudo " >> log; exec "$@""#),
];

fn installer(scratch: &Scratch, set: &str) -> Cmd {
    let executable = |name: &str, text: String| {
        let path = scratch.write(name, text);
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    };
    for (name, body) in STAND_INS {
        executable(&format!("bin/{name}"), format!("#!/bin/bash\n{body}\n"));
    }
    executable("install-packages", fs::read_to_string(source("qa/install-packages")).unwrap());
    scratch.write("packages/set", set);
    let path = format!("{}:/usr/bin:/bin", scratch.path("bin").display());
    scratch.command("bash").args(["install-packages", "set"]).env("PATH", path)
}

#[test]
fn nothing_is_done_when_nothing_is_missing() {
    let scratch = Scratch::unprivileged();
    let output = installer(&scratch, "# A comment.\npresent\n\nnew | present\n").succeed();
    assert_eq!(output.stderr, "");
    assert!(!scratch.path("log").exists());
}

#[test]
fn missing_packages_are_named_and_installed_through_sudo() {
    let scratch = Scratch::unprivileged();
    installer(&scratch, "present\nnew\nfirst | second\n").succeed().says("installing second new");
    assert_eq!(
        fs::read_to_string(scratch.path("log")).unwrap(),
        "sudo 1 update\nsudo 1 install -y --no-install-recommends second new\n"
    );
}

#[test]
fn a_package_that_apt_lacks_is_an_error() {
    let scratch = Scratch::unprivileged();
    let output = installer(&scratch, "unheard-of\n").output();
    assert!(!output.says("apt does not offer unheard-of").status.success());
}
