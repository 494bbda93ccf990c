//! What the agent reads of a program: as an ELF file, as an unwind table, and as code.
//!
//! The agent's crates export none of these parsers, so their files are compiled here again.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the agent has other uses for those files")]

#[path = "../../../src/agent/unwind/src/arch/mod.rs"]
mod arch;
#[path = "../../../src/agent/unwind/src/bytes.rs"]
mod bytes;
#[path = "../../../src/agent/unwind/src/cfi.rs"]
mod cfi;
#[path = "../../../src/agent/unwind/src/eh_frame.rs"]
mod eh_frame;
#[path = "../../../src/agent/librtrace/src/linked/elf.rs"]
mod elf;
#[path = "../../../src/agent/unwind/src/row.rs"]
mod row;

#[path = "../../../src/agent/librtrace/src/base"]
mod base {
    pub mod strings;
}

/// `.eh_frame_hdr` with one function at offset 64, its common entry and its description.
const TABLE: &[u8] = b"\x01\x1b\x03\x3b\x10\0\0\0\x01\0\0\0\x40\0\0\0\x2c\0\0\0\
    \x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0\
    \x18\0\0\0\x1c\0\0\0\x0c\0\0\0\x40\0\0\0\0\x41\x0e\x10\x86\x02\x43\x0d\x06\x0a\x0b\0";
/// A frame around a call.
const CODE: &[u8] = b"\x55\x48\x89\xe5\x48\x83\xec\x10\xe8\0\0\0\0\x48\x83\xc4\x10\x5d\xc3";

fn read_file(file: elf::Elf<'_>) {
    let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().filter_map(|it| file.symbols(it));
    for symbol in tables.flat_map(elf::Symbols::iter) {
        assert!(symbol.name().is_empty() || symbol.is_named(symbol.name()));
    }
    std::hint::black_box((file.segments().count(), file.relocations().count(), file.build_id()));
}

fn rule(table: &[u8]) -> Option<arch::Rule> {
    let start = table.as_ptr() as u64;
    let bytes_at = |address: u64| table.get(address.wrapping_sub(start) as usize..);
    let description = eh_frame::describe(start + 96, start, bytes_at)?;
    Some(arch::Rule::of(cfi::row(&description, start + 96)?, description.is_signal))
}

fn read(bytes: &[u8]) {
    read_file(elf::Elf(bytes));
    let (before, after) = bytes.split_at(bytes.len() / 2);
    std::hint::black_box((
        rule(bytes),
        arch::ends_with_call(before),
        arch::has_frame_pointer(bytes, before.len()),
        arch::rule_by_epilogue(after, 0x1000),
    ));
}

fn prepare() {
    assert!(rule(TABLE).is_some());
    let object = std::fs::read("/usr/lib/x86_64-linux-gnu/crt1.o").unwrap_or_default();
    fuzz::sow([TABLE, CODE, &object]);
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| read(bytes));
