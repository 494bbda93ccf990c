//! Which ledgers of killed processes are kept.
//!
//! An image was *killed* if it ended with no exit and no exec that the agent saw. Whoever would
//! remove its ledger, agent or reader, gives it a [`Kept`] name instead, at which no watcher looks,
//! and then applies the bounds with a [`Pruner`].

use core::cmp::Reverse;
use core::mem::offset_of;

use resource::Resource;

use crate::layout::{Header, LedgerMemory, MAGIC, PEAK_BIAS, Slot, Totals, Word};
use crate::name::{PREFIX, digits};
use crate::room;

/// The [state](crate::layout::Status::state) of an image that has not begun to exit or exec. An
/// agent of layout 1 never writes it, so none of its images counts as killed.
pub const RUNNING: u64 = 1;

/// For how long a ledger is kept.
pub const MAX_AGE_MILLISECONDS: u64 = 3 * 24 * 3600 * 1000;
/// How many are kept of one user, and of all whose files the pruner can open.
pub const MAX_PER_USER: usize = 64;
const MAX_IN_ALL: usize = 2 * MAX_PER_USER;
/// One user's take at most this fraction of the file system, and this many bytes.
const SHARE: u64 = 8;
pub const MAX_BYTES: u64 = 32 << 20;
/// So many of a user's newest outlast those that matter more, since someone may be about to look.
const RECENT: usize = 16;
/// How many threads' slots are read for the heap's peak: those on the header's page.
const RANKED_SLOTS: u64 = crate::layout::NEAR_SLOTS as u64;

/// Why a kill deserves a look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Causes {
    /// The kernel ended it for lack of memory.
    pub out_of_memory: bool,
    /// A verdict held on its program.
    pub leaking: bool,
}

impl Causes {
    pub fn from_bits(bits: u64) -> Self {
        Self { out_of_memory: bits & 1 != 0, leaking: bits & 2 != 0 }
    }

    /// What became of the process, such as `was killed for lack of memory`.
    pub fn predicate(self) -> &'static str {
        match (self.out_of_memory, self.leaking) {
            (true, true) => "was killed for lack of memory while its program leaked",
            (true, false) => "was killed for lack of memory",
            (false, true) => "was killed while its program leaked",
            (false, false) => "ended with no exit",
        }
    }

    pub fn bits(self) -> u64 {
        u64::from(self.out_of_memory) | u64::from(self.leaking) << 1
    }
}

const SUFFIX: &[u8] = b".killed";
/// The hexadecimal digits of each field of a name.
const WIDTHS: [u32; 4] = [16, 12, 4, 2];
const NAME_LENGTH: usize = PREFIX.len() + 34 + 3 + SUFFIX.len();

/// What the name of a kept ledger says, so that pruning reads no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kept {
    pub id: u64,
    /// When it got the name, in milliseconds since 1970.
    pub time: u64,
    /// A hash of its program's name.
    program: u16,
    /// How much it matters: [`Self::URGENT`], or else the order of magnitude of its heap's peak.
    rank: u8,
}

impl Kept {
    const URGENT: u8 = u8::MAX;

    /// For a ledger that nobody holds, if its image was killed. `word_at` reads at an offset.
    pub fn of(word_at: &dyn Fn(usize) -> u64, now: &dyn Fn() -> u64) -> Option<Self> {
        if word_at(offset_of!(Header, status.state)) != RUNNING || word_at(0) != MAGIC {
            return None;
        }
        let name =
            (0..8).map(|word| offset_of!(Header, identity.program) + word * size_of::<Word>());
        let hash =
            name.fold(0_u64, |hash, at| (hash ^ word_at(at)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let peak = |slot: u64| {
            let slot = offset_of!(LedgerMemory, slots) + slot as usize * size_of::<Slot>();
            word_at(slot + offset_of!(Slot, peak.bytes)).saturating_sub(PEAK_BIAS.bytes)
        };
        let slots = word_at(offset_of!(Header, status.slots)).min(RANKED_SLOTS);
        let totals = offset_of!(Header, totals) + Resource::MEMORY.index() * size_of::<Totals>();
        let inherited = word_at(totals + offset_of!(Totals, inherited.bytes));
        let heap = (0..slots).map(peak).max().unwrap_or(0).saturating_add(inherited);
        let rank = match word_at(offset_of!(Header, status.death.causes)) {
            // Heaps under a megabyte are all alike, and then each factor of four counts.
            0 => (heap >> 18).checked_ilog2().unwrap_or(0) as u8 / 2,
            _ => Self::URGENT,
        };
        let id = word_at(offset_of!(Header, identity.id));
        Some(Self { id, time: now(), program: (hash >> 48) as u16, rank })
    }

    /// The file's name, with a terminating NUL.
    pub fn name(self) -> [u8; NAME_LENGTH + 1] {
        let fields = [self.id, self.time, self.program.into(), self.rank.into()].into_iter();
        let fields = fields
            .zip(WIDTHS)
            .flat_map(|(field, width)| [b'-'].into_iter().chain(digits(field, width)));
        let bytes = PREFIX.iter().copied().chain(fields.skip(1)).chain(SUFFIX.iter().copied());
        let mut name = [0; NAME_LENGTH + 1];
        name.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        name
    }

    /// `None` for any name that [`Self::name`] does not give.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let mut fields =
            name.strip_suffix(SUFFIX)?.strip_prefix(PREFIX)?.split(|&byte| byte == b'-');
        let digit = |byte: u8| byte.wrapping_sub(if byte <= b'9' { b'0' } else { b'a' - 10 });
        let mut field = || {
            Some(
                fields
                    .next()?
                    .iter()
                    .fold(0_u64, |number, &byte| number << 4 | u64::from(digit(byte))),
            )
        };
        let kept =
            Self { id: field()?, time: field()?, program: field()? as u16, rank: field()? as u8 };
        (kept.name().get(..NAME_LENGTH) == Some(name)).then_some(kept)
    }

    /// A time far ahead counts too, or a clock that was set back would keep it for long.
    pub fn has_expired(self, now: u64) -> bool {
        self.time.abs_diff(now) > MAX_AGE_MILLISECONDS
    }
}

/// A kept ledger's file.
#[derive(Clone, Copy, Debug)]
pub struct File {
    pub kept: Kept,
    pub uid: u32,
    /// What it takes of its file system.
    pub bytes: u64,
}

/// Is shown each kept file in turn, and chooses those that must go.
pub struct Pruner {
    files: [File; MAX_IN_ALL + 1],
    length: usize,
    max_bytes: u64,
    /// What agents may still take of the file system.
    spare: u64,
}

impl Pruner {
    pub const EMPTY: Self = {
        let file = File { kept: Kept { id: 0, time: 0, program: 0, rank: 0 }, uid: 0, bytes: 0 };
        Self { files: [file; MAX_IN_ALL + 1], length: 0, max_bytes: 0, spare: 0 }
    };

    /// Begins on a file system with these `(free, total)` bytes and inodes.
    pub fn start(&mut self, bytes: (u64, u64), inodes: (u64, u64)) {
        let share = if bytes.1 == 0 { MAX_BYTES } else { (bytes.1 / SHARE).min(MAX_BYTES) };
        self.length = 0;
        self.max_bytes = if room::has_inodes(inodes.0 / 2, inodes.1) { share } else { 0 };
        self.spare = room::spare_bytes(bytes.0, bytes.1);
    }

    /// Takes the next file, and has it or others removed until the bounds hold.
    pub fn add(&mut self, file: File, remove: &mut dyn FnMut(Kept)) {
        let is_known = self.files().iter().any(|known| known.kept == file.kept);
        match self.files.get_mut(self.length) {
            _ if is_known => return,
            Some(free) if file.bytes <= self.max_bytes => *free = file,
            _ => return self.give_up(file, remove),
        }
        self.length += 1;
        // Kept ledgers never take more than they leave to those of running processes.
        while let (count, bytes) = self.usage(file.uid)
            && (count > MAX_PER_USER || bytes > self.max_bytes.min(self.spare))
        {
            self.remove_least(file.uid, remove);
        }
        let users = self.files().iter().filter(|_| self.length > MAX_IN_ALL).map(|file| file.uid);
        if let Some(uid) = users.max_by_key(|&uid| self.usage(uid).0) {
            self.remove_least(uid, remove);
        }
    }

    fn files(&self) -> &[File] {
        self.files.get(..self.length).unwrap_or_default()
    }

    fn of_user(&self, uid: u32) -> impl Iterator<Item = &File> {
        self.files().iter().filter(move |file| file.uid == uid)
    }

    fn usage(&self, uid: u32) -> (usize, u64) {
        self.of_user(uid).fold((0, 0), |(count, bytes), file| (count + 1, bytes + file.bytes))
    }

    /// A flood of harmless kills must not push out the one that matters. So the first to go are of
    /// the program that has most, and of those the ones with small heaps, and then the oldest.
    fn remove_least(&mut self, uid: u32, remove: &mut dyn FnMut(Kept)) {
        let worth = |kept: Kept| {
            let others = || self.of_user(uid).map(|file| file.kept);
            let newer =
                others().filter(|other| (other.time, other.id) > (kept.time, kept.id)).count();
            let crowd = others().filter(|other| other.program == kept.program).count();
            (
                newer == 0,
                kept.rank == Kept::URGENT,
                newer < RECENT,
                Reverse(crowd),
                kept.rank,
                kept.time,
            )
        };
        let own = self.files().iter().copied().enumerate().filter(|(_, file)| file.uid == uid);
        let least = own.min_by_key(|(_, file)| worth(file.kept));
        if let Some(((index, file), &last)) = least.zip(self.files().last())
            && let Some(place) = self.files.get_mut(index)
        {
            *place = last;
            self.length -= 1;
            self.give_up(file, remove);
        }
    }

    fn give_up(&mut self, file: File, remove: &mut dyn FnMut(Kept)) {
        self.spare = self.spare.saturating_add(file.bytes);
        remove(file.kept);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn file(time: u64, program: u16, rank: u8) -> File {
        File { kept: Kept { id: time, time, program, rank }, uid: 0, bytes: 16 << 10 }
    }

    /// The times of the files that are left when each is pruned as it comes, on a file system of 64 MiB.
    fn left(files: impl IntoIterator<Item = File>, used_by_others: u64) -> Vec<u64> {
        let (mut kept, mut pruner) = (Vec::new(), Pruner::EMPTY);
        for new in files {
            kept.push(new);
            let used = used_by_others + kept.iter().map(|file| file.bytes).sum::<u64>();
            pruner.start((64 * MIB - used, 64 * MIB), (0, 0));
            for file in kept.clone() {
                pruner.add(file, &mut |gone| kept.retain(|file| file.kept != gone));
            }
        }
        kept.iter().map(|file| file.kept.time).collect()
    }

    #[test]
    fn a_name_reads_back_and_no_other_is_taken_for_one() {
        let kept = Kept { id: 0xabc, time: 1 << 41, program: 7, rank: 255 };
        let name = b"rtrace-0000000000000abc-020000000000-0007-ff.killed";
        assert_eq!((&kept.name()[..NAME_LENGTH], Kept::parse(name)), (&name[..], Some(kept)));
        assert_eq!(Kept::parse(b"rtrace-abc-020000000000-0007-ff.killed"), None);
        assert_eq!(Kept::parse(b"rtrace-0000000000000abc.ledger"), None);
    }

    #[test]
    fn a_flood_leaves_other_programs_large_heaps_alerts_and_the_newest() {
        let early = [file(1, 9, 0), file(2, 1, 5), file(3, 1, Kept::URGENT), file(4, 1, 0)];
        let times = left(early.into_iter().chain((10..500).map(|time| file(time, 1, 0))), 0);
        assert_eq!(times, [1, 2, 3].into_iter().chain(439..500).collect::<Vec<_>>());
    }

    #[test]
    fn a_small_heap_is_kept_while_it_is_recent() {
        let files = (0..100).map(|time| file(time, 1, if time < 80 { 5 } else { 0 }));
        assert_eq!(left(files, 0), (32..80).chain(84..100).collect::<Vec<_>>());
    }

    #[test]
    fn the_bytes_are_an_eighth_of_the_file_system_and_half_of_what_is_spare() {
        let files = || (0..20).map(|time| File { bytes: MIB, ..file(time, 1, 0) });
        assert_eq!(left(files(), 0).len(), 8);
        assert_eq!(left(files(), 42 * MIB).len(), 3);
        assert_eq!(
            left(files().take(2).chain([File { bytes: 9 * MIB, ..file(9, 1, 0) }]), 0),
            [0, 1]
        );
    }

    #[test]
    fn users_do_not_push_out_one_who_has_fewer() {
        let flood =
            (10..400).map(|time| File { uid: 1 + time as u32 % 3, ..file(time, time as u16, 255) });
        let times = left([file(1, 1, 0), file(2, 1, 0)].into_iter().chain(flood), 0);
        assert_eq!((&times[..2], times.len()), (&[1, 2][..], MAX_IN_ALL));
    }
}
