//! The state of a process's pages at one moment.

use crate::Damage;
use crate::wire::{Cursor, Put};

/// What is known of one page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// Any of this type's constants.
    pub bits: u8,
    /// Its word of `/proc/kpageflags`, or 0.
    pub kernel_flags: u64,
    /// How often it is mapped, by `/proc/kpagecount`, or 0.
    pub map_count: u64,
}

impl Page {
    /// It is in swap.
    pub const SWAPPED: u8 = 1;
    /// It is in memory.
    pub const RESIDENT: u8 = 2;
    /// All its bytes are zero.
    pub const ZERO: u8 = 4;
    /// It would have to be written somewhere before its memory could be reused.
    pub const DIRTY: u8 = 8;
    /// It is mapped elsewhere too.
    pub const SHARED: u8 = 16;

    /// Whether it has any of these bits.
    pub fn is(self, bits: u8) -> bool {
        self.bits & bits != 0
    }

    /// With the kernel's figures, which then decide whether it is dirty and shared.
    pub fn with_kernel(self, kernel_flags: u64, map_count: u64) -> Self {
        const DIRTY_OR_SWAP_BACKED: u64 = 1 << 4 | 1 << 13 | 1 << 14;
        let dirty = if kernel_flags & DIRTY_OR_SWAP_BACKED != 0 { Self::DIRTY } else { 0 };
        let shared = if map_count > 1 { Self::SHARED } else { 0 };
        let bits = self.bits & !(Self::DIRTY | Self::SHARED) | dirty | shared;
        Self { bits, kernel_flags, map_count }
    }
}

/// One mapping and its pages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Area {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its line of `/proc/PID/maps`.
    pub line: Vec<u8>,
    /// Its pages from the first, as numbers of equal ones. Nothing is known of any after these.
    pub runs: Vec<(u64, Page)>,
}

impl Area {
    /// The most runs in one note.
    pub(crate) const MAX_RUNS: usize = 1 << 16;

    /// One with no pages yet, from a line of `/proc/PID/maps`.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        let mut area = Self { line: line.into(), ..Self::default() };
        let (start, end) = str::from_utf8(area.fields_from(0).0).ok()?.split_once('-')?;
        (area.start, area.end) =
            (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        (area.start <= area.end).then_some(area)
    }

    /// A field of the line, and the line from that field on.
    fn fields_from(&self, number: usize) -> (&[u8], &[u8]) {
        let length = |text: &[u8]| text.iter().take_while(|&&byte| byte != b' ').count();
        let rest =
            (0..number).fold(&self.line[..], |rest, _| rest[length(rest)..].trim_ascii_start());
        (&rest[..length(rest)], rest)
    }

    /// Such as `rw-p`.
    pub fn permissions(&self) -> &[u8] {
        self.fields_from(1).0
    }

    /// Whether it can be written to.
    pub fn is_writable(&self) -> bool {
        self.permissions().contains(&b'w')
    }

    /// Its file, a name such as `[heap]`, or nothing.
    pub fn path(&self) -> &[u8] {
        self.fields_from(5).1
    }

    /// Adds the next page.
    pub fn push(&mut self, page: Page) {
        match self.runs.last_mut() {
            Some((count, last)) if *last == page => *count += 1,
            _ => self.runs.push((1, page)),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.start);
        out.number(self.end);
        out.text(&self.line);
        out.number(self.runs.len() as u64);
        for &(count, page) in &self.runs {
            for field in [count, page.bits.into(), page.kernel_flags, page.map_count] {
                out.number(field);
            }
        }
    }

    pub(crate) fn decode(fields: &mut Cursor) -> Result<Self, Damage> {
        let (start, end, line) = (fields.number()?, fields.number()?, fields.text()?.into());
        let runs = fields.list(Self::MAX_RUNS, |run| {
            let (count, bits) = (run.number()?, run.small()?);
            Ok((count, Page { bits, kernel_flags: run.number()?, map_count: run.number()? }))
        })?;
        if start <= end { Ok(Self { start, end, line, runs }) } else { Err(Damage::Value) }
    }
}

/// What holds for a whole page map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageMap {
    /// The bytes of a page: a power of two up to 1 GiB.
    pub page_size: u64,
    /// Whether the pages' contents could be read, to find those that are zero.
    pub has_contents: bool,
    /// Whether the kernel's flags and counts could be read.
    pub has_kernel_flags: bool,
}

impl PageMap {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.page_size);
        out.number(u8::from(self.has_contents) | u8::from(self.has_kernel_flags) << 1);
    }

    pub(crate) fn decode(fields: &mut Cursor) -> Result<Self, Damage> {
        let (page_size, known) = (fields.number()?, fields.number()?);
        let map =
            Self { page_size, has_contents: known & 1 != 0, has_kernel_flags: known & 2 != 0 };
        (page_size.is_power_of_two() && page_size <= 1 << 30).then_some(map).ok_or(Damage::Value)
    }
}
