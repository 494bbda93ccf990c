//! User and mount namespaces, in which a test may mount what it likes.

use crate::{Cmd, Scratch};

/// A launcher that runs `script` as root of a new user and mount namespace, with the command in
/// `"$@"`.
pub fn unshared(scratch: &Scratch, options: &[&str], script: &str) -> Cmd {
    let unshare = scratch.command("unshare").args(["--map-root-user", "--mount"]).args(options);
    unshare.args(["sh", "-ec", script, "sh"])
}

pub fn can_unshare(scratch: &Scratch) -> bool {
    unshared(scratch, &[], "mount -t tmpfs none \"$RTRACE_DIR\"").output().status.success()
}

/// Skips the test unless [`can_unshare`].
#[macro_export]
macro_rules! require_namespaces {
    ($scratch:expr) => {
        $crate::require!(
            $crate::namespaces::can_unshare($scratch),
            "namespaces are not allowed here"
        )
    };
}
