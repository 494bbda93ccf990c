//! Programs from conda-forge.

use std::path::PathBuf;

use crate::Scratch;

pub fn has_micromamba(scratch: &Scratch) -> bool {
    scratch.shell("command -v micromamba").output().status.success()
}

/// The prefix `name` in the target directory, with these packages, which are fetched once. `None`
/// without `micromamba`.
pub fn install(scratch: &Scratch, name: &str, packages: &[&str]) -> Option<PathBuf> {
    has_micromamba(scratch).then_some(())?;
    let prefix = crate::target_dir().join(name);
    let fetch = r#"mkdir -p "${0%/*}"; exec 9>"$0.lock"; flock 9; [[ -e $0/complete ]] && exit
        rm -rf "$0"; micromamba create -q -y -p "$0" -c conda-forge "$@" && touch "$0/complete""#;
    scratch.shell(fetch).arg(&prefix).args(packages).timeout(5 * crate::DEADLINE).succeed();
    Some(prefix)
}
