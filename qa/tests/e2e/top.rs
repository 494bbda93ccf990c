//! `rtrace top` in a real terminal.

use qa::puppet::{start_puppet, traced_puppet};
use qa::{Scratch, Terminal};

use crate::sites::{service, site_in};

#[test]
#[ignore = "needs tmux"]
fn sorts_filters_and_opens_a_process() {
    let scratch = Scratch::new();
    let _service = service(&scratch, "2");
    let _puppet = start_puppet(&traced_puppet(&scratch), &["leak 100 1000000"]);
    let shell = scratch.shell(r#""$@"; echo status $?; cat"#).arg("bash");
    let terminal = Terminal::start(&scratch, &scratch.rtrace(&["top", "-d", "0.5"]).under(shell));
    let press = |keys: &[&str]| terminal.press(keys);
    let see = |line: usize, text: &str| terminal.see(line..line + 2, &[text]);
    see(1, "puppet");
    press(&["Right", "Right"]);
    see(1, "service");
    press(&["/", "pup", "Enter"]);
    see(0, "1 of 2 processes");
    press(&["Escape"]);
    see(0, "2 of 2 processes");
    press(&["Enter"]);
    see(1, &site_in("remember"));
    see(18, "xmalloc at ");
    press(&["q"]);
    see(0, "status 0");
    scratch.rtrace(&["top"]).output().says("needs a terminal");
}

#[test]
#[ignore = "needs script"]
fn a_terminal_without_utf8_gets_ascii() {
    let scratch = Scratch::new();
    let _puppet =
        start_puppet(&traced_puppet(&scratch).env("RTRACE_NAME", "püppet"), &["leak 100 1000"]);
    let script = r#"{ until grep -qs ppet screen; do sleep 0.1; done; printf '\r'
        until grep -qs back screen; do sleep 0.1; done; printf q; } |
        script -qfec "stty cols 120 rows 30; $0 top -d 0.1" /dev/null >screen; cat screen; rm screen"#;
    let top = scratch.shell(script).arg(scratch.installed("usr/bin/rtrace")).env("TERM", "vt100");
    let screen = top.succeed().stdout;
    assert!(screen.is_ascii() && screen.contains("^v"), "{screen}");
    assert!(top.env("LC_ALL", "C.UTF-8").succeed().stdout.contains("↑↓"));
}
