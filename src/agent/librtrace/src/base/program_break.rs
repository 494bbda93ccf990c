//! Moving the program's break, and so the heap that grows from it.

use super::sys::{self, Fd, MemoryBounds};

/// How many fields of `/proc/self/stat` are read.
const FIELDS: usize = 51;

/// The fields that follow the name, by their numbers in proc(5). Signs and letters are left out.
fn parse(stat: &[u8]) -> Option<[u64; FIELDS + 1]> {
    let after_name = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2..)?;
    let (mut fields, mut words) = ([0; FIELDS + 1], after_name.split(|&byte| byte == b' '));
    for field in fields.iter_mut().skip(3) {
        let digits = words.next()?.iter().filter_map(|&byte| char::from(byte).to_digit(10));
        *field = digits.fold(0u64, |sum, digit| sum.wrapping_mul(10).wrapping_add(digit.into()));
    }
    Some(fields)
}

/// Has the heap begin at `target`, unless it has grown: `now` is the present break. That fails
/// without `/proc`, and on a kernel that cannot restore processes from checkpoints.
///
/// # Safety
/// No other thread may be running. libc must be made to ask for the break again.
pub unsafe fn move_unused(now: u64, target: u64) -> Option<()> {
    let mut buffer = [0; 1200];
    let file = Fd::path(c"/proc/self/stat", libc::O_RDONLY).ok()?;
    let field = parse(file.read(&mut buffer).ok()?).filter(|field| field[47] == now)?;
    let bounds = MemoryBounds {
        code: [field[26], field[27]],
        data: [field[45], field[46]],
        heap: [target; 2],
        stack: field[28],
        arguments: [field[48], field[49]],
        environment: [field[50], field[51]],
        auxv: 0,
        auxv_size: 0,
        executable: -1,
    };
    // SAFETY: the other bounds are the kernel's own, and the break is where it began.
    unsafe { sys::set_memory_bounds(&bounds) }.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_their_numbers_whatever_the_name() {
        let rest = Vec::from_iter((4..=52).map(|number| (number * 1000).to_string())).join(" ");
        let fields = parse(format!("7 (a) 1 (b) R {rest}\n").as_bytes()).unwrap();
        assert_eq!([fields[4], fields[47], fields[51]], [4000, 47_000, 51_000]);
        assert_eq!(parse(b"7 (a) R 1 2 3"), None);
    }
}
