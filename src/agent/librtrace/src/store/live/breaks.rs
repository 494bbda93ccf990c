//! The parts of `[heap]` that the program has taken for itself, as [`ledger::private::breaks`] has them.
//!
//! There is no lock, since a program cannot move its break from two threads at once.

use ledger::layout::Word;
use ledger::private::breaks::RANGES;

#[unsafe(link_section = ".bss.tables")]
static TAKEN: [[Word; 2]; RANGES] = [const { [const { Word::new() }; 2] }; RANGES];

pub fn table_address() -> usize {
    TAKEN.as_ptr().addr()
}

pub fn moved(old: usize, new: usize) {
    let (old, new) = (old as u64, new as u64);
    if new < old {
        for [start, end] in &TAKEN {
            end.set(if start.get() < new { end.get().min(new) } else { 0 });
        }
    } else if new > old {
        let place = TAKEN.iter().find(|[_, end]| end.get() == old || end.get() == 0);
        // With none free, the last also covers what the allocator has taken since.
        if let Some([start, end]) = place.or(TAKEN.last()) {
            if end.get() == 0 {
                start.set(old);
            }
            end.set(new);
        }
    }
}
