//! A process as `/proc` shows it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What the kernel adds to the name of a file that has been removed.
const DELETED: &str = " (deleted)";

#[derive(Clone, Copy)]
pub struct Patient(pub u32);

/// A file that a process has mapped, by its path in that process's mount namespace.
pub struct Mapped {
    pub path: PathBuf,
    pub is_deleted: bool,
}

/// The name at the end of a line of `maps`, which is empty for anonymous memory.
pub fn mapping_name(line: &[u8]) -> &[u8] {
    line.splitn(6, |&byte| byte == b' ').nth(5).unwrap_or_default().trim_ascii_start()
}

impl Patient {
    pub fn path(self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.0).into()
    }

    /// A file of its own directory, or nothing if that cannot be read.
    pub fn bytes(self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap_or_default()
    }

    /// The words after `label`, on the line of `file` that begins with it.
    pub fn words(self, file: &str, label: &str) -> Vec<String> {
        let bytes = self.bytes(file);
        let text = String::from_utf8_lossy(&bytes);
        let line = text.lines().find_map(|line| line.strip_prefix(label));
        line.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    }

    /// One of the numbers on a line of its status.
    pub fn status(self, label: &str, column: usize) -> Option<u32> {
        self.words("status", label).get(column)?.parse().ok()
    }

    pub fn name(self) -> Vec<u8> {
        self.bytes("comm").trim_ascii_end().to_vec()
    }

    pub fn title(self) -> String {
        format!("{} (pid {})", String::from_utf8_lossy(&self.name()), self.0)
    }

    /// A variable that it started with, unless it is empty or the program has written over it.
    pub fn variable(self, name: &str) -> Option<PathBuf> {
        let environment = self.bytes("environ");
        let mut entries = environment.split(|&byte| byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then(|| OsStr::from_bytes(value).into())
    }

    /// How this process reaches what that one calls `path`.
    pub fn reach(self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(below) => self.path("root").join(below),
            Err(_) => self.path("cwd").join(path),
        }
    }

    /// The first mapped file whose name passes the test.
    pub fn mapped(self, is_wanted: impl Fn(&str) -> bool) -> Option<Mapped> {
        self.bytes("maps").split(|&byte| byte == b'\n').map(mapping_name).find_map(|name| {
            let deleted = name.strip_suffix(DELETED.as_bytes());
            let path = Path::new(OsStr::from_bytes(deleted.unwrap_or(name)));
            is_wanted(path.file_name()?.to_str()?)
                .then(|| Mapped { path: path.into(), is_deleted: deleted.is_some() })
        })
    }

    pub fn agent(self) -> Option<Mapped> {
        self.mapped(|name| name == launch::AGENT)
    }

    /// Whether the loader ran in secure mode.
    pub fn is_secure(self) -> bool {
        const AT_SECURE: [u8; 8] = 23_u64.to_ne_bytes();
        self.bytes("auxv").chunks_exact(16).any(|it| it[..8] == AT_SECURE && it[8..] != [0; 8])
    }

    /// The systemd service that it belongs to.
    pub fn service(self) -> Option<String> {
        let groups = self.bytes("cgroup");
        let groups = String::from_utf8_lossy(&groups);
        let mut units = groups.lines().filter_map(|line| line.rsplit('/').next());
        units.find(|unit| unit.ends_with(".service")).map(str::to_owned)
    }
}
