//! What `/proc` tells of a traced thread.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::Name;
use crate::ranges::{Span, length};
use crate::x86_64::PAGE;

/// One mapping in the kernel's list.
pub struct Listed {
    pub span: Span,
    pub prot: i32,
    pub offset: u64,
    pub name: Vec<u8>,
    /// Only `smaps` has it.
    pub resident: u64,
}

pub fn read(tid: u32, file: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(16 << 10);
    // `take` spares the questions about a size that these files do not have.
    File::open(format!("/proc/{tid}/{file}")).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Reads `maps` or `smaps`. Gives nothing if the thread is gone or may not be inspected.
pub fn list(tid: u32, file: &str) -> Option<Vec<Listed>> {
    Some(parse(&read(tid, file)?)).filter(|list| !list.is_empty())
}

fn parse(text: &[u8]) -> Vec<Listed> {
    let mut list: Vec<Listed> = Vec::new();
    for line in text.split(|&byte| byte == b'\n') {
        if !line.first().is_some_and(u8::is_ascii_uppercase) {
            list.extend(parse_heading(line));
        } else if let (Some(rest), Some(last)) = (line.strip_prefix(b"Rss:"), list.last_mut()) {
            last.resident = first_number(rest).unwrap_or(0) << 10;
        }
    }
    list
}

fn parse_heading(line: &[u8]) -> Option<Listed> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), access, offset) = (word()?.split_once('-')?, word()?, word()?);
    let bits = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
    let mut name = fields.nth(2).unwrap_or_default().trim_ascii_start().to_vec();
    while let Some(at) = name.windows(4).position(|four| four == br"\012") {
        name.splice(at..at + 4, *b"\n");
    }
    Some(Listed {
        span: hex(start)?..hex(end)?,
        prot: bits.iter().filter(|bit| access.contains(bit.0)).map(|bit| bit.1).sum(),
        offset: hex(offset)?,
        name,
        resident: 0,
    })
}

fn first_number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.split_whitespace().next()?.parse().ok()
}

/// Numeric fields of `status`, named as in `Tgid:`.
pub fn status<const N: usize>(tid: u32, names: [&str; N]) -> [Option<u32>; N] {
    let text = read(tid, "status").unwrap_or_default();
    names.map(|name| {
        let mut lines = text.split(|&byte| byte == b'\n');
        first_number(lines.find_map(|line| line.strip_prefix(name.as_bytes()))?)?.try_into().ok()
    })
}

/// Where the heap begins.
pub fn first_break(tid: u32) -> Option<u64> {
    let stat = read(tid, "stat")?;
    // It is field 47, and the third follows the name and a space.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    first_number(after_name.split(|&byte| byte == b' ').nth(45)?)
}

/// The file behind a descriptor.
pub fn path(tid: u32, fd: i32) -> Option<Name> {
    Some(fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()?.into_os_string().into_vec().into())
}

/// Whether its program would have given it another user's or group's rights, or capabilities.
pub fn asks_for_privileges(tid: u32) -> bool {
    let program = format!("/proc/{tid}/exe");
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    fs::metadata(&program).is_ok_and(|file| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw())
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != group.as_raw())
    }) || rustix::fs::getxattr(&program, "security.capability", &mut [0u8; 0]).is_ok()
}

/// How many pages of each span are in memory. Gives nothing for spans too large to look through.
pub fn present_pages(tid: u32, spans: &[Span]) -> Option<Vec<u64>> {
    const MOST_BYTES: u64 = 16 << 30;
    let pagemap = File::open(format!("/proc/{tid}/pagemap")).ok()?;
    let count = |span: &Span| {
        let size = (length(span) <= MOST_BYTES).then(|| length(span) / PAGE * 8)?;
        let mut entries = vec![0; size as usize];
        pagemap.read_exact_at(&mut entries, span.start / PAGE * 8).ok()?;
        Some(entries.as_chunks().0.iter().map(|&entry| u64::from_ne_bytes(entry) >> 63).sum())
    };
    spans.iter().map(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_line_ends() {
        let text = b"1000-3000 r-xp 00002000 fe:00 12      /a b\\012c (deleted)\nRss:    4 kB\n\
                     a000-b000 ---p 00000000 00:00 0 \nRss:    0 kB\nVmFlags: mr\n";
        let [file, gap] = &parse(text)[..] else { panic!("not two mappings") };
        assert_eq!((&file.span, file.prot, file.offset), (&(0x1000..0x3000), 5, 0x2000));
        assert_eq!((&file.name[..], file.resident), (&b"/a b\nc (deleted)"[..], 4096));
        assert_eq!((&gap.span, gap.prot, &gap.name[..]), (&(0xa000..0xb000), 0, &b""[..]));
    }
}
