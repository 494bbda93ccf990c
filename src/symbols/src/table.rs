//! Names from symbol tables. A symbol names only the addresses within its size.

use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{Endianness, pod};

use crate::elf::{Elf, Section, c_string};
use crate::{Error, Extent, Location, Symbol};

/// How many symbols may cover one address, on average, before a table counts as damaged.
const MAX_OVERLAP: usize = 4096;

/// Names those of `symbols` that have no name yet.
pub fn name(elf: &Elf, addresses: &[u64], symbols: &mut [Symbol]) -> Result<(), Error> {
    let table = |kind| elf.sections.iter().find(|section| section.sh_type(elf.endian) == kind);
    let mut tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().filter_map(table);
    tables.try_for_each(|table| name_from(elf, table, addresses, symbols))
}

fn name_from(
    elf: &Elf,
    table: &Section,
    addresses: &[u64],
    symbols: &mut [Symbol],
) -> Result<(), Error> {
    let mut wanted: Vec<_> =
        (0..addresses.len()).filter(|&at| symbols[at].extent.is_none()).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    wanted.sort_unstable_by_key(|&at| addresses[at]);
    let endian = elf.endian;
    let strings = elf.sections.get(table.sh_link(endian) as usize).ok_or(Error::Damaged)?;
    let (entries, strings) = (elf.data(table)?, elf.data(strings)?);
    let entries: &[Sym64<Endianness>] =
        pod::slice_from_all_bytes(&entries).map_err(|()| Error::Damaged)?;

    let mut best = vec![None; wanted.len()];
    let mut allowance = wanted.len() * MAX_OVERLAP;
    for entry in entries {
        let is_code = matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
        if !is_code || entry.is_undefined(endian) {
            continue;
        }
        let (start, size) = (entry.st_value(endian), entry.st_size(endian));
        let first = wanted.partition_point(|&at| addresses[at] < start);
        let covered =
            wanted[first..].iter().take_while(|&&at| addresses[at] - start < size).count();
        if covered == 0 {
            continue;
        }
        allowance = allowance.checked_sub(covered).ok_or(Error::Damaged)?;
        let versioned = c_string(&strings, entry.st_name(endian));
        let name = versioned.split(|&byte| byte == b'@').next().unwrap_or_default();
        // Of aliases, the public one is the one that people know.
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let rank = (size, entry.is_local(), underscores, name.len());
        for slot in best[first..][..covered].iter_mut().filter(|_| !name.is_empty()) {
            if slot.is_none_or(|(other, _, _)| rank < other) {
                *slot = Some((rank, name, Extent { start, size }));
            }
        }
    }
    for (at, found) in wanted.into_iter().zip(best) {
        if let Some((_, name, extent)) = found {
            let location = Location { function: name.to_vec(), ..Location::default() };
            symbols[at] = Symbol { locations: vec![location], extent: Some(extent) };
        }
    }
    Ok(())
}
