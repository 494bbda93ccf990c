//! The exclusive `flock`s of the host, from `/proc/locks`.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use crate::HostPid;
use crate::maps::parse_device;

/// For each inode number, devices and holders.
///
/// One reading can miss a lock. The kernel gives a page of the list for each `read`, and resumes
/// by line number, so a line is skipped whenever an earlier lock is released between two calls.
#[derive(Debug)]
pub struct Flocks(HashMap<u64, Vec<(u64, HostPid)>>);

impl Flocks {
    /// The kernel gives a page at a time and can take long over each, so `beat` is called after each.
    pub fn read(beat: &dyn Fn()) -> Self {
        // With room from the start, a list of up to a page comes from one call and is whole.
        let (mut text, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
        if let Ok(mut file) = File::open("/proc/locks") {
            while let Ok(length @ 1..) = file.read(&mut buffer) {
                text.extend_from_slice(&buffer[..length]);
                beat();
            }
        }
        Self::parse(&String::from_utf8_lossy(&text))
    }

    fn parse(text: &str) -> Self {
        let mut locks = HashMap::<_, Vec<_>>::new();
        for (inode, device, holder) in text.lines().filter_map(parse_lock) {
            locks.entry(inode).or_default().push((device, holder));
        }
        // A line is repeated when a lock is taken between two calls.
        locks.values_mut().for_each(Vec::dedup);
        Self(locks)
    }

    /// The process that took the lock, unless it is outside the reader's pid namespace.
    /// Every tmpfs numbers its files from 1, so there the device must match too.
    pub fn holder(&self, file: &Metadata, is_on_tmpfs: bool) -> Option<HostPid> {
        match self.0.get(&file.ino())?.as_slice() {
            // On btrfs and overlayfs, stat gives another device than the lock list does.
            [(_, holder)] if !is_on_tmpfs => Some(*holder),
            many => many.iter().find(|(device, _)| *device == file.dev()).map(|lock| lock.1),
        }
    }
}

fn parse_lock(line: &str) -> Option<(u64, u64, HostPid)> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [_, "FLOCK", _, "WRITE", pid, file, ..] = words[..] else { return None };
    let (device, inode) = file.rsplit_once(':')?;
    let holder = pid.parse().ok().filter(|pid: &HostPid| pid.get() > 0)?;
    Some((inode.parse().ok()?, parse_device(device)?, holder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_held_exclusive_flocks_name_a_holder() {
        let locks = Flocks::parse(
            "1: FLOCK  ADVISORY  WRITE 812 00:1a:57 0 EOF\n\
             1: -> FLOCK  ADVISORY  WRITE 900 00:1a:57 0 EOF\n\
             2: FLOCK  ADVISORY  READ 901 00:1a:58 0 EOF\n\
             3: POSIX  ADVISORY  WRITE 902 00:1a:59 0 EOF\n\
             4: FLOCK  ADVISORY  WRITE 812 00:1a:57 0 EOF\n",
        );
        assert_eq!(locks.0, HashMap::from([(57, vec![(0x1a, HostPid::new(812))])]));
    }
}
