//! What a process runs, how it was started, and what it sees of the system.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
use rustix::io::Errno;

use crate::{HostPid, Inode};

#[derive(Clone, Copy, Debug)]
pub enum Namespace {
    Ipc,
    Mount,
    Pid,
}

impl HostPid {
    /// Its `comm`, or nothing.
    pub fn name(self) -> Vec<u8> {
        let mut name = self.read("comm").unwrap_or_default();
        name.pop();
        name
    }

    /// That with its pid, for a message.
    pub fn title(self) -> text::ProcessName {
        text::ProcessName::new(&self.name(), self.get())
    }

    /// Its arguments, each followed by a zero byte, or nothing.
    pub fn command_line(self) -> Vec<u8> {
        self.read("cmdline").unwrap_or_default()
    }

    /// The variables that it started with, unless the program has written over them.
    pub fn environment(self) -> Vec<(OsString, OsString)> {
        let bytes = self.read("environ").unwrap_or_default();
        let pairs = bytes.split_str("\0").filter_map(|entry| entry.split_once_str("="));
        let owned = |bytes| OsStr::from_bytes(bytes).to_owned();
        pairs.map(|(name, value)| (owned(name), owned(value))).collect()
    }

    /// One of those variables, unless it is empty.
    pub fn variable(self, name: &str) -> Option<OsString> {
        let (_, value) = self.environment().into_iter().find(|(found, _)| found == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// The path of its program, with ` (deleted)` after it if the file has been removed.
    pub fn program(self) -> Option<PathBuf> {
        fs::read_link(self.path("exe")).ok()
    }

    /// A path that leads to its program's file, even if that has been removed.
    pub fn program_link(self) -> PathBuf {
        self.path("exe")
    }

    /// The path by which the caller reaches what this process calls `path`.
    pub fn reach(self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(relative) => self.path("root").join(relative),
            Err(_) => self.path("cwd").join(path),
        }
    }

    /// Its root directory. `stat` would ask the server of a FUSE or network file system, which may
    /// be hung, so this takes what the kernel has cached.
    pub fn root(self) -> Option<Inode> {
        let link = self.path("root");
        match statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO) {
            Ok(root) => Some(Inode {
                device: makedev(root.stx_dev_major, root.stx_dev_minor),
                number: root.stx_ino,
            }),
            Err(Errno::NOSYS) => {
                link.metadata().ok().map(|root| Inode { device: root.dev(), number: root.ino() })
            }
            Err(_) => None,
        }
    }

    /// The user who owns its directory in `/proc`.
    pub fn owner(self) -> Option<u32> {
        Some(self.path("").metadata().ok()?.uid())
    }

    /// The inode that identifies one of its namespaces.
    pub fn namespace(self, kind: Namespace) -> Option<u64> {
        let link = match kind {
            Namespace::Ipc => "ns/ipc",
            Namespace::Mount => "ns/mnt",
            Namespace::Pid => "ns/pid",
        };
        Some(self.path(link).metadata().ok()?.ino())
    }

    /// The text of `uid_map`, which anyone may read, unlike the link to the user namespace.
    pub fn uid_map(self) -> Option<Vec<u8>> {
        self.read("uid_map").ok()
    }

    /// The text of `mountinfo`, which anyone may read, unlike the link to the mount namespace.
    pub fn mount_table(self) -> Option<Vec<u8>> {
        self.read("mountinfo").ok()
    }

    /// Whether its loader ran in secure mode (`AT_SECURE`), which ignores `LD_PRELOAD` paths.
    pub fn is_secure_execution(self) -> bool {
        let vector = self.read("auxv").unwrap_or_default();
        let words: Vec<u64> = crate::memory::words(&vector).collect();
        words.as_chunks().0.iter().any(|&[key, value]| key == libc::AT_SECURE && value != 0)
    }

    /// What a security module, such as SELinux, knows it as.
    pub fn security_context(self) -> Option<String> {
        Some(self.read_text("attr/current")?.trim_end_matches(['\0', '\n']).to_owned())
    }

    /// The id or the name of the container that its control group tells of.
    pub fn container(self) -> Option<String> {
        container_in(&self.read_text("cgroup")?).map(str::to_owned)
    }

    /// The systemd service that it belongs to.
    pub fn service(self) -> Option<String> {
        let groups = self.read_text("cgroup")?;
        let mut units = groups.lines().filter_map(|line| line.rsplit('/').next());
        units.find(|unit| unit.ends_with(".service")).map(str::to_owned)
    }
}

/// Docker, Podman, containerd and CRI-O put an id of 64 digits into the path, and LXC and
/// systemd-nspawn a name. Podman's monitor has the id too, and is not in the container.
fn container_in(groups: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|it| it.is_ascii_hexdigit());
    groups.split(['/', '\n']).filter(|part| !part.contains("conmon")).find_map(|part| {
        let named = part.strip_prefix("lxc.payload.");
        let named =
            named.or_else(|| part.strip_prefix("systemd-nspawn@")?.strip_suffix(".service"));
        named.or_else(|| part.split(['-', '.', ':']).find(is_id))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_control_group_names_its_container() {
        let id = "0123456789abcdef".repeat(4);
        for (groups, expected) in [
            ("0::/system.slice/docker-ID.scope\n", Some("ID")),
            ("9:memory:/docker/ID\n0::/\n", Some("ID")),
            ("0::/machine.slice/libpod-ID.scope/container\n", Some("ID")),
            ("0::/kubepods.slice/kubepods-pod1a.slice/cri-containerd-ID.scope\n", Some("ID")),
            ("0::/lxc.payload.web/system.slice/nginx.service\n", Some("web")),
            ("0::/machine.slice/systemd-nspawn@db.service/payload\n", Some("db")),
            ("0::/machine.slice/libpod-conmon-ID.scope\n", None),
            ("0::/system.slice/docker.service\n", None),
        ] {
            let expected = expected.map(|it| it.replace("ID", &id));
            assert_eq!(container_in(&groups.replace("ID", &id)), expected.as_deref(), "{groups}");
        }
    }
}
