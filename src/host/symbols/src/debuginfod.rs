//! Debug files from debuginfod servers, through the cache that other clients use too.
//!
//! `curl` does the transfer, and so brings the system's certificates and proxy settings.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use crate::elf::open_regular;

/// How long an empty file in the cache stands for "no server has it".
const MISS_LIFETIME: Duration = Duration::from_secs(600);
const CURL_HTTP_ERROR: i32 = 22;
const CURL_NO_FILE: i32 = 37;

enum Answer {
    File,
    NoSuchFile,
    /// Any other error of HTTP, which says nothing of the file.
    Error,
}

/// Some servers and a cache. A server that cannot be reached is asked only once.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    servers: Arc<[Server]>,
    cache: PathBuf,
}

#[derive(Debug)]
struct Server {
    url: String,
    is_down: AtomicBool,
}

impl Debuginfod {
    /// The servers in `urls`, which are separated by spaces. Those whose files must have a good
    /// signature are left out: none is checked here, and other clients trust the cache.
    pub fn new(urls: &str, cache: PathBuf) -> Self {
        let mut is_enforcing = false;
        let urls = urls.split_whitespace().filter(|word| match word.strip_prefix("ima:") {
            Some(policy) => {
                is_enforcing = policy == "enforcing";
                false
            }
            None => !is_enforcing,
        });
        let servers = urls.map(|url| Server {
            url: url.trim_end_matches('/').into(),
            is_down: AtomicBool::new(false),
        });
        Self { servers: servers.collect(), cache }
    }

    /// The servers in `DEBUGINFOD_URLS`, if there are any, and the user's cache.
    pub fn from_env() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
        let dir = |name| env::var_os(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let caches = || dir("XDG_CACHE_HOME").or_else(|| Some(dir("HOME")?.join(".cache")));
        let cache =
            dir("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")));
        Some(Self::new(&urls, cache?))
    }

    /// The debug file with this build id, from the cache or a server. No other file is kept.
    pub(crate) fn fetch(&self, build_id: &[u8]) -> Option<File> {
        let accept = |path: &Path| {
            let file = open_regular(path).ok()?;
            (crate::build_id_of_file(&file).ok()? == build_id).then_some(file)
        };
        let build_id = &crate::hex(build_id);
        let dir = self.cache.join(build_id);
        let path = dir.join("debuginfo");
        if let Some(found) = accept(&path) {
            return Some(found);
        }
        if is_recent_miss(&path) {
            return None;
        }
        fs::create_dir_all(&dir).ok()?;
        // Other clients would take the mark of a miss for the answer of their servers.
        let mut all_answered = !self.servers.is_empty();
        for server in self.servers.iter() {
            let download = tempfile::NamedTempFile::new_in(&dir).ok()?;
            match server.download(build_id, download.path()) {
                Some(Answer::File) => {
                    if let Some(found) = accept(download.path()) {
                        let _ = download.persist(&path);
                        return Some(found);
                    }
                }
                Some(Answer::NoSuchFile) => {}
                Some(Answer::Error) => all_answered = false,
                None => {
                    server.is_down.store(true, Ordering::Relaxed);
                    all_answered = false;
                }
            }
        }
        if all_answered {
            let _ = fs::write(&path, "");
        }
        None
    }
}

fn is_recent_miss(path: &Path) -> bool {
    let empty = fs::metadata(path).ok().filter(|file| file.len() == 0);
    let age = empty.and_then(|file| file.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age < MISS_LIFETIME)
}

impl Server {
    /// `None` if the server cannot be reached.
    fn download(&self, build_id: &str, to: &Path) -> Option<Answer> {
        if self.is_down.load(Ordering::Relaxed) {
            return None;
        }
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--fail", "--location", "--globoff"])
            .args(["--proto", "=http,https,file", "--connect-timeout", "10", "--max-time", "600"])
            .args(["--speed-limit", "1024", "--speed-time", "30", "--max-filesize", "4G"])
            .args(["--write-out", "%{http_code}"])
            .args(["--url", &format!("{}/buildid/{build_id}/debuginfo", self.url), "--output"])
            .arg(to);
        let output = curl.stdin(Stdio::null()).output().ok()?;
        match (output.status.code()?, &output.stdout[..]) {
            (0, _) => Some(Answer::File),
            (CURL_NO_FILE, _) | (CURL_HTTP_ERROR, b"404") => Some(Answer::NoSuchFile),
            (CURL_HTTP_ERROR, _) => Some(Answer::Error),
            _ => None,
        }
    }
}
