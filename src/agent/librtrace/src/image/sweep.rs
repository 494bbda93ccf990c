//! Removing dead ledgers that no reader is waiting for.
//!
//! That is left to later processes, which keep those of killed ones under another name. Each start
//! costs about the same however many ledgers there are, and removes more than one on average once
//! an eighth of them are dead.

use core::ffi::CStr;
use core::mem::offset_of;

use ledger::hold;
use ledger::killed::Kept;
use ledger::layout::Header;
use ledger::name::{self, READERS_BYTE};

use super::{directory, killed};
use crate::base::strings::c_string;
use crate::base::sys::{self, Fd};

/// Of one parent's forked children, one in this many sweeps. It finds as many dead ledgers as they
/// all would, and spares the others the listing.
const SIBLINGS: u64 = 8;
/// Up to this many ledgers, every sweep looks at them all.
const FEW: u64 = 16;
/// Beyond that, one start in this many looks at a sample of about [`SAMPLE`].
const ODDS: u64 = 16;
const SAMPLE: u64 = 128;
/// A reader is taken to have stalled when there are this many ledgers, and dead ones
/// are older than [`STALE_SECONDS`]. Those with a [`hold`] stay even then. A draft of that age has
/// lost its maker.
const BACKLOG: u64 = 1024;
const STALE_SECONDS: i64 = 10;

/// Removes the ledger with this id unless a reader is watching, and tells whether it did.
pub fn remove_own(id: u64) -> bool {
    let unwatched = directory::open().ok().filter(|dir| !dir.is_byte_locked(READERS_BYTE));
    unwatched.map(|directory| directory.unlink(c_string(&name::published(id)))).is_some()
}

/// Whether the image with this id is to call [`remove_dead`].
#[inline]
pub fn is_due(id: u64, elder_siblings: u64) -> bool {
    id.is_multiple_of(ODDS) || elder_siblings.is_multiple_of(SIBLINGS)
}

/// Removes some dead ledgers. `id` is the caller's own, and serves as a random number.
#[inline(never)]
pub fn remove_dead(id: u64) {
    let thorough = id.is_multiple_of(ODDS);
    let Ok(directory) = directory::open() else { return };
    let watched = directory.is_byte_locked(READERS_BYTE);
    if watched && !thorough {
        return;
    }
    let own = name::published(id);
    let is_other = |name: &CStr| {
        (name::is_published(name.to_bytes()) || name::is_draft(name.to_bytes()))
            && name != c_string(&own)
    };
    let (mut ledgers, mut names, mut has_drafts) = (0u64, 0, false);
    let (mut now, mut expired) = (None, 0);
    let _ = directory.list(&mut |name| {
        if let Some(kept) = Kept::parse(name.to_bytes())
            && expired < SAMPLE
            && now.get_or_insert_with(killed::now).is_some_and(|now| kept.has_expired(now))
        {
            directory.unlink(name);
            expired += 1;
        }
        ledgers += u64::from(is_other(name));
        has_drafts |= name::is_draft(name.to_bytes());
        names += 1;
        thorough || (ledgers <= FEW && names <= SAMPLE)
    });
    // A reader that keeps up removes the ledgers, but never looks at drafts.
    let drafts_only = watched && ledgers < BACKLOG;
    if ledgers == 0 || (ledgers > FEW && !thorough) || (drafts_only && !has_drafts) {
        return;
    }
    let holds_count = watched && ledgers < hold::MAX_HELD as u64 && has_room_for_holds();
    let stride = ledgers.div_ceil(SAMPLE).max(1);
    let (mut position, mut has_kept) = (id / ODDS, false);
    let _ = directory.list(&mut |name| {
        if is_other(name) {
            position += 1;
            ledgers = ledgers.saturating_sub(1);
            let is_due = !drafts_only || name::is_draft(name.to_bytes());
            if is_due
                && position.is_multiple_of(stride)
                && let Ok(file) = directory.open(name, libc::O_RDONLY)
                && is_dead(&file, name, watched)
                && !(holds_count
                    && name::is_published(name.to_bytes())
                    && is_held(&directory, &file))
            {
                match name::is_published(name.to_bytes()) && killed::keep(&directory, name, &file) {
                    true => has_kept = true,
                    false => directory.unlink(name),
                }
            }
        }
        ledgers > 0
    });
    if has_kept {
        killed::prune(&directory);
    }
}

fn has_room_for_holds() -> bool {
    let (bytes, inodes) = directory::space();
    hold::has_room(bytes, inodes)
}

/// Whether the ledger's session or recorder may be alive.
fn is_held(directory: &Fd, file: &Fd) -> bool {
    let lives = |token| token != 0 && directory.is_byte_locked(token);
    [offset_of!(Header, identity.session), offset_of!(Header, control.recorder)]
        .into_iter()
        .any(|offset| file.word_at(offset).ok().is_none_or(lives))
}

fn is_dead(file: &Fd, name: &CStr, watched: bool) -> bool {
    let is_old = || {
        let now = (sys::now(libc::CLOCK_REALTIME) / 1_000_000_000) as i64;
        file.status().is_ok_and(|status| now - status.st_mtime > STALE_SECONDS)
    };
    // A young draft is not even tried: the trial's lock could make its maker's fail.
    let must_be_old = watched || name::is_draft(name.to_bytes());
    (!must_be_old || is_old()) && file.try_lock(libc::LOCK_SH).is_ok()
}
