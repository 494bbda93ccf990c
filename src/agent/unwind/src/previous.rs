//! The walk up a stack, and the reuse of the previous one.
//!
//! A walk is a function of the registers that it starts from and the words that it reads.
//! [`PreviousStack`] keeps both for every frame. When a new walk comes to a known frame's
//! registers, and each word read from there on is unchanged, the rest of the walk would be the
//! same, however the program got there. The words are compared in the order in which a walk would
//! read them, so reuse reads nothing that a walk would not, and never looks at a stale frame.
//!
//! Most code uses the frame pointer for other things. So it counts, as a register and as a saved
//! word, only where a rule further out will use that value.

#![forbid(unsafe_code)]

use core::ops::Range;

use crate::arch::{Registers, Rule};

/// The most frames that a stack holds.
pub const MAX_FRAMES: usize = 512;
const WORDS: usize = 3 * MAX_FRAMES;

/// The program whose stack is walked.
pub trait Program {
    /// The rule of the instruction at `address`.
    fn rule(&mut self, address: u64) -> Rule;
    /// The word at `address`, if that is readable.
    fn word(&mut self, address: u64) -> Option<u64>;
    /// A quicker reader, which may give up on any word.
    fn quick_reader(&self) -> impl Fn(u64) -> Option<u64>;
    /// The caller of a frame whose rule [needs checks](Rule::needs_checks), if it passes them.
    fn checked_step(&mut self, rule: Rule, frame: Registers) -> Option<Registers>;

    /// The caller of a frame with this rule.
    #[inline(always)]
    fn step(&mut self, rule: Rule, frame: Registers) -> Option<Registers> {
        match rule.step(frame, |address| self.word(address)) {
            None if rule.needs_checks() => self.checked_step(rule, frame),
            caller => caller,
        }
    }
}

/// What a capture found, beside the addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capture {
    /// How many of the outermost addresses are the same as in the previous capture.
    pub kept: usize,
    /// Whether frames are missing at the outer end.
    pub truncated: bool,
}

/// A word of the stack that a walk has read.
#[derive(Clone, Copy)]
pub struct StackWord {
    pub address: u64,
    pub value: u64,
}

/// A frame of the last stack.
#[derive(Clone, Copy)]
struct KnownFrame {
    sp: u64,
    /// Out of date unless `needs_fp`.
    fp: u64,
    rule: Rule,
    /// How many words the walk from here outwards depended on.
    words: u16,
    needs_fp: bool,
}

/// The two lists share an array, so that a shallow stack touches one page for both.
#[derive(Clone, Copy)]
struct Frames {
    /// Counted from the outermost frame.
    known: KnownFrame,
    /// A frame of the walk in progress, counted from the innermost.
    fresh: (Registers, Rule),
}

/// A thread's last stack. All zeroes is an empty one.
#[repr(C)]
pub struct PreviousStack {
    depth: usize,
    frames: [Frames; MAX_FRAMES],
    /// Filled from the end, so that the part in use lies next to that of `addresses`.
    words: [StackWord; WORDS],
    addresses: [u64; MAX_FRAMES],
}

impl PreviousStack {
    /// The address of each frame, outermost first.
    #[inline]
    pub fn addresses(&self) -> &[u64] {
        self.addresses.get(..self.depth).unwrap_or(&[])
    }

    /// The part of the stack that the frame of one of those takes. The outermost has none.
    #[inline]
    pub fn span(&self, index: usize) -> Range<u64> {
        let sp = |index: usize| self.frames[index % MAX_FRAMES].known.sp;
        sp(index)..sp(index.saturating_sub(1))
    }

    /// The stack pointer of the outermost frame.
    pub fn outermost_sp(&self) -> u64 {
        self.frames[0].known.sp
    }

    /// Where the last walk began, whether it depended on the frame pointer there, and the words
    /// that it read, in order. Only for a walk that came to the thread's entry.
    pub fn words_read(&self) -> Option<(Registers, bool, &[StackWord])> {
        let (address, known) =
            self.known(self.depth).filter(|_| self.frames[0].known.rule == Rule::ENTRY)?;
        let words = self.words.get(WORDS.checked_sub(known.words.into())?..)?;
        Some((Registers { pc: address, sp: known.sp, fp: known.fp }, known.needs_fp, words))
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }

    /// Replaces the stack by the one whose innermost frame is `frame`.
    #[inline(always)]
    pub fn walk(&mut self, mut frame: Registers, program: &mut impl Program) -> Capture {
        // The walk may yet join the known frames below `candidates` that need at most `unchanged` words.
        let (mut candidates, mut unchanged) = (self.depth, WORDS);
        let mut fresh = 0;
        let joined = loop {
            while self.known(candidates).is_some_and(|(_, known)| known.sp < frame.sp) {
                candidates -= 1;
            }
            if let Some((address, known)) = self.known(candidates)
                && (known.sp == frame.sp) & (address == frame.pc)
                && (!known.needs_fp | (known.fp == frame.fp))
                    & (usize::from(known.words) <= unchanged)
                && candidates + fresh <= MAX_FRAMES
            {
                match self.first_change(known.words.into(), program) {
                    Some(outside) => unchanged = outside,
                    None if self.ends_as_before(program) => break candidates,
                    None => candidates = 0,
                }
            }
            let Some(frames) = self.frames.get_mut(fresh) else { break 0 };
            let rule = program.rule(frame.pc);
            frames.fresh = (frame, rule);
            fresh += 1;
            match program.step(rule, frame) {
                Some(caller) => frame = caller,
                None => break 0,
            }
        };
        let kept = self.extend(joined, fresh);
        Capture { kept, truncated: self.frames[0].known.rule != Rule::ENTRY }
    }

    /// The innermost of the `count` outermost frames.
    #[inline(always)]
    fn known(&self, count: usize) -> Option<(u64, &KnownFrame)> {
        let index = count.wrapping_sub(1);
        Some((*self.addresses.get(index)?, &self.frames.get(index)?.known))
    }

    /// If one of the `count` outermost words has changed, how many lie outside the first such.
    #[inline(always)]
    fn first_change(&self, count: usize, program: &mut impl Program) -> Option<usize> {
        let words = self.words.get(WORDS.saturating_sub(count)..).unwrap_or(&[]);
        let mut words = skip_unchanged(words, program.quick_reader()).iter();
        words.find(|word| program.word(word.address) != Some(word.value))?;
        Some(words.len())
    }

    /// Whether a walk would still stop at the outermost frame. The cause of a truncation, such
    /// as a probe that was refused, may have gone.
    #[inline(always)]
    fn ends_as_before(&self, program: &mut impl Program) -> bool {
        let (address, KnownFrame { sp, fp, rule, .. }) = (self.addresses[0], self.frames[0].known);
        rule == Rule::ENTRY
            || program.rule(address) == rule
                && program.step(rule, Registers { pc: address, sp, fp }).is_none()
    }

    /// Puts the `fresh` frames after the `joined` outermost ones. Gives how many addresses stay.
    #[inline(always)]
    fn extend(&mut self, joined: usize, fresh: usize) -> usize {
        let (mut caller, mut words, mut needs_fp) = match self.known(joined) {
            Some((address, &KnownFrame { sp, fp, words, needs_fp, .. })) => {
                (Registers { pc: address, sp, fp }, usize::from(words), needs_fp)
            }
            None => (Registers { pc: 0, sp: 0, fp: 0 }, 0, false),
        };
        let mut kept = joined;
        for (index, from) in (joined..MAX_FRAMES).zip((0..fresh.min(MAX_FRAMES)).rev()) {
            let (frame, rule) = self.frames[from % MAX_FRAMES].fresh;
            if index > 0 {
                rule.words_read(frame, caller, needs_fp, |address, value| {
                    words += 1;
                    if let Some(word) = self.words.get_mut(WORDS.wrapping_sub(words)) {
                        *word = StackWord { address, value };
                    }
                });
            }
            needs_fp = rule.needs_fp(needs_fp);
            let before = core::mem::replace(&mut self.addresses[index % MAX_FRAMES], frame.pc);
            kept += usize::from((kept == index) & (before == frame.pc));
            self.frames[index % MAX_FRAMES].known =
                KnownFrame { sp: frame.sp, fp: frame.fp, rule, words: words as u16, needs_fp };
            caller = frame;
        }
        kept.min(core::mem::replace(&mut self.depth, joined + fresh))
    }
}

/// The words from the first that `read` does not confirm. Most of a capture's time goes here,
/// so the loop is unrolled and has the registers to itself.
#[inline(never)]
fn skip_unchanged(mut words: &[StackWord], read: impl Fn(u64) -> Option<u64>) -> &[StackWord] {
    let differs = |word: &StackWord| read(word.address) != Some(word.value);
    while let Some((some, rest)) = words.split_first_chunk::<4>()
        && !some.iter().any(differs)
    {
        words = rest;
    }
    while let Some((word, rest)) = words.split_first()
        && !differs(word)
    {
        words = rest;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::{Cfa, Row, Saved};

    /// A tiny program of random words, in which walks meet each other's frames all the time.
    struct Model {
        rules: Vec<Rule>,
        words: [u64; 96],
        lookups: usize,
    }

    impl Program for Model {
        fn rule(&mut self, address: u64) -> Rule {
            self.lookups += 1;
            self.rules[address as usize / 8 % self.rules.len()]
        }

        fn word(&mut self, address: u64) -> Option<u64> {
            self.words.get(address as usize / 8).copied()
        }

        fn quick_reader(&self) -> impl Fn(u64) -> Option<u64> {
            |address| self.words[..60].get(address as usize / 8).copied()
        }

        fn checked_step(&mut self, _: Rule, frame: Registers) -> Option<Registers> {
            let caller = Rule::follow_frame_pointer(frame, |address| self.word(address));
            caller.filter(|caller| frame.fp >= frame.sp && caller.pc % 5 != 0)
        }
    }

    fn model() -> Model {
        let rule = |cfa, frame_pointer, is_signal| {
            let return_address = Saved::AtCfa(-8);
            Rule::of(Row { cfa, frame_pointer, return_address, ..Row::default() }, is_signal)
        };
        let mut rules = vec![
            rule(Cfa::At(7, 8), Saved::Unchanged, false),
            rule(Cfa::At(7, 16), Saved::Unchanged, false),
            rule(Cfa::At(7, 24), Saved::AtCfa(-24), false),
            rule(Cfa::At(6, 16), Saved::AtCfa(-16), false),
            rule(Cfa::Behind(6, -8), Saved::AtFramePointer, false),
            rule(Cfa::Behind(7, 160), Saved::Other, true),
        ];
        assert!(!rules.contains(&Rule::UNKNOWN));
        rules = [rules.repeat(3), vec![Rule::ENTRY, Rule::UNKNOWN, Rule::FRAMED, Rule::GENERATED]]
            .concat();
        Model { rules, words: [8; 96], lookups: 0 }
    }

    fn empty() -> Box<PreviousStack> {
        let fresh = (Registers { pc: 0, sp: 0, fp: 0 }, Rule(0));
        let known = KnownFrame { sp: 0, fp: 0, rule: Rule(0), words: 0, needs_fp: false };
        Box::new(PreviousStack {
            depth: 0,
            frames: [Frames { known, fresh }; MAX_FRAMES],
            words: [StackWord { address: 0, value: 0 }; WORDS],
            addresses: [0; MAX_FRAMES],
        })
    }

    #[test]
    fn reuse_gives_what_a_plain_walk_gives() {
        let mut seed = 1u64;
        let mut draw = |limit: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % limit
        };
        let (mut model, mut previous) = (model(), empty());
        let mut start = Registers { pc: 0, sp: 0, fp: 0 };
        for _ in 0..300_000 {
            model.words[draw(96) as usize] = 8 * draw(100);
            match draw(6) {
                0 => start.pc = 8 * draw(22),
                1 => start.sp = 8 * draw(6),
                2 => start.fp = 8 * draw(30),
                _ => {}
            }
            let step = |frame: &Registers| {
                let rule = model.rule(frame.pc);
                model.step(rule, *frame)
            };
            let frames = std::iter::successors(Some(start), step).take(MAX_FRAMES);
            let mut expected: Vec<u64> = frames.map(|frame| frame.pc).collect();
            expected.reverse();
            let kept =
                previous.addresses().iter().zip(&expected).take_while(|(a, b)| a == b).count();
            let truncated = model.rule(expected[0]) != Rule::ENTRY;
            assert_eq!(previous.walk(start, &mut model), Capture { kept, truncated });
            assert_eq!(previous.addresses(), expected);
        }
    }

    #[test]
    fn only_changed_frames_are_unwound_whatever_an_unused_frame_pointer_holds() {
        let (mut model, mut previous) = (model(), empty());
        model.words[20] = 18 * 8 + 1;
        previous.walk(Registers { pc: 0, sp: 0, fp: 1 }, &mut model);
        assert_eq!((previous.addresses().len(), std::mem::take(&mut model.lookups)), (22, 22));
        let capture = previous.walk(Registers { pc: 1, sp: 0, fp: 2 }, &mut model);
        assert_eq!((capture, model.lookups), (Capture { kept: 21, truncated: false }, 1));
    }
}
