//! The histogram that a kernel booted with `profile=SHIFT` keeps of its own code.
//!
//! /proc/profile is a row of 32-bit words: the step, which is `1 << SHIFT`, and then a counter
//! for each step of bytes from `_stext` to `_etext`. Older kernels add the ticks from outside
//! that range to the last counter.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use processes::system::{KALLSYMS, KERNEL_PROFILE, kernel_release};

use crate::counts::unknown_slot;
use crate::symbol_map::{self, Symbol};
use crate::{Function, Kind, Module, Name, Profile, Source};

/// The running kernel's histogram.
pub const LIVE: &str = KERNEL_PROFILE;

/// No profile or map is this large, so a device or a damaged archive ends here.
const MAX_MEBIBYTES: u64 = 256;

/// Why there is no profile.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {LIVE}: boot with profile=2, or sample without readprofile's flags")]
    Off,
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write {LIVE}: {0}")]
    Write(io::Error),
    #[error("the kernel refuses the multiplier {0}; on x86 it takes none")]
    Multiplier(u32),
    #[error("{} is not a kernel profile: {}", .0.display(), .1)]
    NotProfile(PathBuf, &'static str),
    #[error("{} is not a kernel map: it lacks _stext or _etext", .0.display())]
    NotMap(PathBuf),
    #[error("{} has no addresses: {}", .0.display(), .1)]
    Hidden(PathBuf, String),
    #[error("the map {} does not fit the profile: {}", .0.display(), .1)]
    Mismatch(PathBuf, String),
}

/// Sets the running kernel's counters to zero, and its multiplier if one is given.
pub fn reset(multiplier: Option<u32>) -> Result<(), Error> {
    // Any write resets. One of a word's size is also taken as the multiplier.
    let bytes = multiplier.map_or(vec![0], |multiplier| multiplier.to_ne_bytes().into());
    let written =
        File::options().write(true).open(LIVE).and_then(|mut file| file.write_all(&bytes));
    written.map_err(|error| match (error.kind(), multiplier) {
        (io::ErrorKind::NotFound, _) => Error::Off,
        (io::ErrorKind::InvalidInput, Some(multiplier)) => Error::Multiplier(multiplier),
        _ => Error::Write(error),
    })
}

/// The content of a file, unpacked if it is gzipped.
fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = text::file::read(path, MAX_MEBIBYTES).and_then(|bytes| match *bytes {
        [0x1f, 0x8b, ..] => text::file::read_stream(MultiGzDecoder::new(&bytes[..]), MAX_MEBIBYTES),
        _ => Ok(bytes),
    });
    bytes.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if path == Path::new(LIVE) => Error::Off,
        _ => Error::Read(path.into(), error),
    })
}

/// /proc/profile, or a copy of it.
pub struct Histogram {
    /// The bytes of code that one counter stands for.
    pub step: u32,
    counters: Vec<u32>,
    live: bool,
}

impl Histogram {
    /// Reads one, from a machine of either byte order.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = read(path)?;
        let fault = |what| Err(Error::NotProfile(path.into(), what));
        let ([first, counters @ ..], []) = bytes.as_chunks::<4>() else {
            return fault("it is empty, or ends within a counter");
        };
        // Steps are small, so the order that gives the smaller one is right.
        let little = u32::from_le_bytes(*first) <= u32::from_be_bytes(*first);
        let word = if little { u32::from_le_bytes } else { u32::from_be_bytes };
        let step = word(*first);
        if !step.is_power_of_two() || counters.is_empty() {
            return fault("it does not start with a step and a counter");
        }
        let counters = counters.iter().copied().map(word).collect();
        Ok(Self { step, counters, live: path == Path::new(LIVE) })
    }

    /// Shares the ticks out by `map`, or else by the first map on this machine that fits.
    /// Functions are in the order of their addresses; with `all`, even those without ticks.
    pub fn profile(&self, map: Option<&Path>, all: bool) -> Result<Profile, Error> {
        if let Some(map) = map {
            return self.profile_by(map, all);
        }
        let installed = format!("/boot/System.map-{}", kernel_release());
        let others = [&installed, &format!("/usr/lib/debug{installed}"), "/boot/System.map"];
        self.profile_by(KALLSYMS.as_ref(), all).or_else(|error| {
            others.iter().find_map(|map| self.profile_by(map.as_ref(), all).ok()).ok_or(error)
        })
    }

    fn profile_by(&self, map: &Path, all: bool) -> Result<Profile, Error> {
        let bytes = read(map)?;
        let mut symbols = symbol_map::parse(&bytes);
        let text = symbol_map::text(&symbols).ok_or_else(|| Error::NotMap(map.into()))?;
        if text.is_empty() {
            let cause = if map == Path::new(KALLSYMS) {
                symbol_map::why_hidden()
            } else {
                "it was copied while kernel.kptr_restrict hid them".into()
            };
            return Err(Error::Hidden(map.into(), cause));
        }
        let (size, step) = (text.end - text.start, u64::from(self.step));
        if size / step != self.counters.len() as u64 {
            let covered = self.counters.len() as u64 * step;
            let fault = format!("it has {size} bytes of code, and the profile covers {covered}");
            return Err(Error::Mismatch(map.into(), fault));
        }
        if self.live && map != Path::new(KALLSYMS) && is_of_another_kernel(&symbols) {
            return Err(Error::Mismatch(map.into(), "the running kernel is another build".into()));
        }

        symbols.retain(|symbol| {
            symbol.is_code && symbol.module.is_none() && text.contains(&symbol.address)
        });
        let ends = symbols.iter().skip(1).map(|next| next.address).chain([text.end]);
        // readprofile draws each boundary one counter early, and these are to be its figures.
        // That also leaves the last counter over, for the addresses outside.
        let counter = |address: u64| ((address - text.start) / step).saturating_sub(1) as usize;
        let functions = symbols.iter().zip(ends).map(|(symbol, end)| {
            let counters = &self.counters[counter(symbol.address)..counter(end)];
            let ticks = counters.iter().copied().map(u64::from).sum();
            let (address, size) = (symbol.address, end - symbol.address);
            Function { name: symbol.name.into(), address, size, ticks }
        });
        let functions: Vec<_> =
            functions.filter(|function| function.ticks > 0 || all && function.size > 0).collect();
        let ticks = functions.iter().map(|function| function.ticks).sum();
        let path = Name::from(*b"kernel");
        let kernel = Module { kind: Kind::Kernel, path, size, ticks, functions };
        let outside = unknown_slot(self.counters.last().copied().unwrap_or(0).into());
        let source = Source::Step(self.step);
        Ok(Profile { modules: vec![kernel, outside], source, ..Profile::default() })
    }
}

/// Padding gives many builds the same size of code, but hardly the same offsets within it.
fn is_of_another_kernel(map: &[Symbol<'_>]) -> bool {
    let offset = |symbols: &[Symbol<'_>]| {
        let text = symbol_map::text(symbols).filter(|text| !text.is_empty())?;
        symbol_map::address_of(symbols, "schedule")?.checked_sub(text.start)
    };
    let running = offset(&symbol_map::parse(&fs::read(KALLSYMS).unwrap_or_default()));
    running.zip(offset(map)).is_some_and(|(running, mapped)| running != mapped)
}
