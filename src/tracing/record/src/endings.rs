//! Finding out how process images ended.
//!
//! A ledger's lock is released in the same way by an exit, a signal and an `exec`. So the end of an
//! image is written only once a new image has appeared with its pid, or none has in time.

use std::collections::VecDeque;

use processes::NamespacePid;
use trace::{End, ImageId, Note};

use crate::clock::SECOND;
use crate::writer::Writer;

/// How long an ended image waits for the image that an `exec` would begin.
const EXEC_TIMEOUT: u64 = SECOND;

pub struct Ended {
    pub image: ImageId,
    pub pid: NamespacePid,
    pub time: u64,
    pub is_scanned: bool,
}

impl Ended {
    pub fn write(self, end: End, writer: &mut Writer) {
        writer.note(self.image, self.time, &Note::End(end));
    }
}

/// The images whose end has not been written.
#[derive(Default)]
pub struct Endings {
    /// In order of time.
    pending: VecDeque<Ended>,
    /// The process whose exit status [`Self::finish`] will be told.
    pub root: Option<NamespacePid>,
    /// How many images have ended with neither a scan nor an `exec`, as far as is known.
    pub unscanned: u64,
}

impl Endings {
    pub fn push(&mut self, ended: Ended) {
        self.unscanned += u64::from(!ended.is_scanned);
        self.pending.push_back(ended);
    }

    /// Ends the image that an `exec` replaced at `time`. If the new image does not still run, it is
    /// pending too, and must not be taken for the one that it replaced.
    pub fn resolve_exec(&mut self, pid: NamespacePid, time: u64, runs: bool, writer: &mut Writer) {
        let mut indexes = (0..self.pending.len()).filter(|&index| self.pending[index].pid == pid);
        let replaced = indexes.next().filter(|_| runs || indexes.next().is_some());
        if let Some(ended) = replaced.and_then(|index| self.pending.remove(index)) {
            self.unscanned -= u64::from(!ended.is_scanned);
            Ended { time: ended.time.min(time), ..ended }.write(End::Exec, writer);
        }
    }

    /// Ends the images that no `exec` has replaced in time.
    pub fn expire(&mut self, now: u64, writer: &mut Writer) {
        let root = self.root;
        let is_old = |ended: &&Ended| now > ended.time + EXEC_TIMEOUT;
        let is_other = |ended: &Ended| Some(ended.pid) != root;
        while let Some(index) = self.pending.iter().take_while(is_old).position(is_other)
            && let Some(ended) = self.pending.remove(index)
        {
            ended.write(End::Unknown, writer);
        }
    }

    pub fn finish(self, end_of_root: End, writer: &mut Writer) {
        for ended in self.pending {
            let end = if Some(ended.pid) == self.root { end_of_root } else { End::Unknown };
            ended.write(end, writer);
        }
    }
}
