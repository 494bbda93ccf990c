//! The names of the Python functions that sites pass through.
//!
//! A code object may be gone by the time that a site is read, so its names are copied when the site is
//! made. As with sites, the ledger has a copy of those that this process image needs.

use ledger::layout::{Frame, FunctionText, LedgerMemory, PYTHON_FUNCTIONS, PythonFunction};

use crate::base::arena::Zeroed;
use crate::image::reserve;

const CHAINS: usize = 2048;
/// While the table stays nearly full, it is swept once for this many new sites.
const SWEEP_INTERVAL: usize = 256;

struct Entry {
    /// 0 while it is vacant.
    key: u64,
    /// One more than the index of the next in its chain, or 0.
    next: u16,
    /// One more than its index in the ledger of the image with this many forks behind it, or 0.
    place: u16,
    forks: u32,
    is_published: bool,
    is_marked: bool,
    text: FunctionText,
}

#[repr(C)]
pub struct Functions {
    held: usize,
    /// No entry before this one is vacant.
    hand: usize,
    until_sweep: usize,
    chains: [u16; CHAINS],
    entries: [Entry; PYTHON_FUNCTIONS],
}

// SAFETY: it is made of integers and of `bool`s.
unsafe impl Zeroed for Functions {}

impl Functions {
    /// The entry of a Python frame. A fork during a sweep can leave the chains in any state.
    fn find(&mut self, frame: Frame) -> Option<&mut Entry> {
        let (key, _) = frame.python_line()?;
        let entry = |link: u16| self.entries.get(usize::from(link).wrapping_sub(1));
        let first = self.chains[key as usize % CHAINS];
        let links = core::iter::successors(Some(first), |&link| Some(entry(link)?.next));
        let link =
            links.take(PYTHON_FUNCTIONS).find(|&it| entry(it).is_some_and(|it| it.key == key))?;
        self.entries.get_mut(usize::from(link).wrapping_sub(1))
    }

    /// Whether a frame is in a Python function that has no entry.
    pub fn lacks(&mut self, frame: Frame) -> bool {
        frame.python_line().is_some() && self.find(frame).is_none()
    }

    fn link(&mut self, index: usize) {
        let entry = &mut self.entries[index % PYTHON_FUNCTIONS];
        entry.next =
            core::mem::replace(&mut self.chains[entry.key as usize % CHAINS], index as u16 + 1);
        self.held += 1;
    }

    /// Fails if every entry is needed.
    pub fn add(&mut self, function: PythonFunction<'_>) -> Option<()> {
        let vacant = self.entries.get(self.hand..)?.iter().position(|entry| entry.key == 0);
        self.hand = vacant.map_or(PYTHON_FUNCTIONS, |distance| self.hand + distance);
        let entry = self.entries.get_mut(self.hand)?;
        entry.text.set(function.0);
        (entry.key, entry.is_published) = (function.key(), false);
        self.link(self.hand);
        Some(())
    }

    /// Makes sure that the ledger names the function of a frame, if it is a Python one.
    pub fn publish(&mut self, ledger: &LedgerMemory, frame: Frame, forks: u32) {
        let Some(entry) = self.find(frame) else { return };
        let (list, count) = (&ledger.python_functions, &ledger.header.status.python_functions);
        if entry.place == 0 || entry.forks != forks {
            let next = count.get() as usize;
            if reserve::next_one(list, next).is_none() {
                ledger.header.status.library_overflows.add(1);
                return;
            }
            (entry.place, entry.forks, entry.is_published) = (next as u16 + 1, forks, false);
        }
        let place = list.get(usize::from(entry.place).wrapping_sub(1));
        if let Some(place) = place.filter(|_| !core::mem::replace(&mut entry.is_published, true)) {
            place.copy(&entry.text);
            count.raise(entry.place.into());
        }
    }

    /// Whether to [mark](Self::mark) what is needed and [sweep](Self::sweep), before a new site is made.
    pub fn is_sweep_due(&mut self) -> bool {
        self.until_sweep = self.until_sweep.saturating_sub(1);
        self.until_sweep == 0 && self.held > PYTHON_FUNCTIONS * 7 / 8
    }

    pub fn mark(&mut self, frame: Frame) {
        self.find(frame).into_iter().for_each(|entry| entry.is_marked = true);
    }

    /// Vacates the entries that have not been marked.
    pub fn sweep(&mut self) {
        self.chains.fill(0);
        (self.held, self.hand, self.until_sweep) = (0, 0, SWEEP_INTERVAL);
        for index in 0..PYTHON_FUNCTIONS {
            match core::mem::take(&mut self.entries[index].is_marked) {
                true => self.link(index),
                false => self.entries[index].key = 0,
            }
        }
    }
}
