//! Scripts of `qa/browser`, which drive a real browser.

use crate::{Cmd, Scratch, source};

/// One of them in the working directory. `browser` is `chromium` or `firefox-esr`.
pub fn script(scratch: &Scratch, name: &str, browser: &str) -> Cmd {
    let node = scratch.command("node").arg(source("qa/browser").join(name));
    let node = node.env("RTRACE", scratch.installed("usr/bin/rtrace")).env("BROWSER", browser);
    node.env("HOME", scratch.dir()).env("TMPDIR", scratch.dir())
}
