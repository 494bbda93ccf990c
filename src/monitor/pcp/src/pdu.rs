//! The PDUs between pmcd and a PMDA, as far as watching them needs.
//!
//! A PDU is big-endian words of 32 bits: its length in bytes, its type, its sender, and a body.

use crate::Type;

/// The length of a PDU that has no body.
pub const HEADER: usize = 12;
/// The longest PDU that a PMDA accepts. A profile of a million instances takes a quarter of it.
pub const MAX_LENGTH: usize = 16 << 20;

/// The type that carries an error code, and tells of a client that has left.
pub const ERROR: u32 = 0x7000;
/// The type of the handshake.
pub const CREDS: u32 = 0x700c;

/// How to show a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Signed, in decimal.
    Number,
    /// As domain, cluster and item.
    Pmid,
    /// As domain and serial number.
    InDom,
    /// In hexadecimal.
    Hex,
}

/// A word of a PDU's body.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// PCP's name for it.
    pub name: &'static str,
    /// How to show it.
    pub format: Format,
    word: usize,
}

/// A type of PDU.
#[derive(Debug)]
pub struct Kind {
    /// Its number on the wire.
    pub number: u32,
    /// PCP's name for it.
    pub name: &'static str,
    /// Its one or two most telling fields.
    pub details: &'static [Field],
    min_length: usize,
}

macro_rules! kinds {
    ($($number:literal $name:literal $min:literal $($field:literal $word:literal $format:ident),*;)*) => {
        /// The types that pass between pmcd and a PMDA.
        pub const KINDS: &[Kind] = &[$(Kind {
            number: $number,
            name: $name,
            min_length: $min,
            details: &[$(Field { name: $field, word: $word, format: Format::$format }),*],
        }),*];
    };
}

kinds! {
    0x7000 "ERROR"         16 "err" 3 Number;
    0x7001 "RESULT"        24 "numpmid" 5 Number;
    0x7002 "PROFILE"       28 "numprof" 5 Number;
    0x7003 "FETCH"         28 "numpmid" 6 Number;
    0x7004 "DESC_REQ"      16 "pmid" 3 Pmid;
    0x7005 "DESC"          32 "pmid" 3 Pmid;
    0x7006 "INSTANCE_REQ"  32 "indom" 3 InDom, "inst" 6 Number;
    0x7007 "INSTANCE"      20 "indom" 3 InDom, "numinst" 4 Number;
    0x7008 "TEXT_REQ"      20 "ident" 3 Hex, "type" 4 Number;
    0x7009 "TEXT"          20 "ident" 3 Hex, "buflen" 4 Number;
    0x700c "CREDS"         16 "numcreds" 3 Number;
    0x700d "PMNS_IDS"      20 "numids" 4 Number;
    0x700e "PMNS_NAMES"    24 "numnames" 5 Number;
    0x700f "PMNS_CHILD"    20 "subtype" 3 Number;
    0x7010 "PMNS_TRAVERSE" 20 "subtype" 3 Number;
    0x7011 "ATTR"          16 "attr" 3 Number;
    0x7012 "LABEL_REQ"     20 "ident" 3 Hex, "type" 4 Number;
    0x7013 "LABEL"         20 "ident" 3 Hex, "type" 4 Number;
}

/// What a PDU is, at a glance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Its type's number.
    pub kind: u32,
    /// Its length in bytes.
    pub length: u32,
    /// In a request, pmcd's number for the client.
    pub sender: i32,
    /// The values of its type's [`Kind::details`], and zero for those that it lacks.
    pub details: [i64; 2],
}

fn word(pdu: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*pdu.get(index * 4..)?.first_chunk()?))
}

/// Whether libpcp_pmda can be given a request. When its version 6 cannot decode a result or a
/// name, it frees the one before a second time, or a pointer that was never set. It takes the type 0
/// for the end of its input, and leaks the request.
pub fn is_sound(pdu: &[u8]) -> bool {
    let has_name = |index| {
        word(pdu, index).is_some_and(|length| 4 * (index + 1) + length as usize <= pdu.len())
    };
    match Summary::of(pdu).known().map(|kind| kind.name) {
        Some("RESULT") => is_sound_result(pdu),
        Some("INSTANCE_REQ") => has_name(7),
        Some("PMNS_CHILD" | "PMNS_TRAVERSE") => has_name(4),
        _ => Summary::of(pdu).kind != 0,
    }
}

/// Whether it is laid out as PCP writes one: sets of values, then the block of each value that has one.
fn is_sound_result(pdu: &[u8]) -> bool {
    let word = |index| word(pdu, index).map(|word| word as usize);
    let end = || {
        let (mut at, mut blocks) = (6, Vec::new());
        for _ in 0..word(5).filter(|&sets| sets > 0)? {
            let count = word(at + 1).filter(|&count| count > 0)?;
            let has_blocks = word(at + 2).filter(|&format| format <= 2)? != 0;
            at += 3;
            for _ in 0..count {
                blocks.extend(Some(word(at + 1)?).filter(|_| has_blocks));
                at += 2;
            }
        }
        blocks.into_iter().try_fold(at, |index, block| {
            let (kind, length) = word(index).map(|head| (head >> 24, head & 0xff_ffff))?;
            let fits = match Type(kind as i32) {
                Type::I64 | Type::U64 | Type::DOUBLE => length == 12,
                Type::FLOAT => length == 8,
                kind => kind == Type::STRING && length >= 4,
            };
            (block == index && fits).then_some(index + length.div_ceil(4))
        })
    };
    end().is_some_and(|end| end * 4 == pdu.len())
}

impl Summary {
    /// Reads a whole PDU.
    pub fn of(pdu: &[u8]) -> Self {
        let word = |index| word(pdu, index).unwrap_or(0);
        let mut summary =
            Self { length: word(0), kind: word(1), sender: word(2).cast_signed(), details: [0; 2] };
        let fields = summary.known().map_or(&[][..], |kind| kind.details);
        for (detail, field) in summary.details.iter_mut().zip(fields) {
            *detail = match field.format {
                Format::Number => word(field.word).cast_signed().into(),
                _ => word(field.word).into(),
            };
        }
        summary
    }

    /// Its type, if that is in the table.
    pub fn known(&self) -> Option<&'static Kind> {
        KINDS.iter().find(|kind| kind.number == self.kind)
    }

    /// Its type's name, or else its number.
    pub fn name(&self) -> String {
        self.known().map_or_else(|| format!("{:#x}", self.kind), |kind| kind.name.to_owned())
    }

    /// Whether it lacks some of the fixed part of its type's body.
    pub fn is_short(&self) -> bool {
        self.known().is_some_and(|kind| (self.length as usize) < kind.min_length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(words: &[u32]) -> Summary {
        Summary::of(&words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>())
    }

    #[test]
    fn errors_are_signed_and_identifiers_are_not() {
        assert_eq!(summary(&[16, ERROR, 0, -12391_i32 as u32]).details, [-12391, 0]);
        let request = summary(&[32, 0x7006, 7, u32::MAX, 0, 0, u32::MAX, 0]);
        assert_eq!((request.sender, request.details), (7, [0xffff_ffff, -1]));
    }

    #[test]
    fn a_missing_body_is_short_and_an_unknown_type_has_its_number() {
        assert!(summary(&[12, 0x7003, 0]).is_short());
        assert_eq!(summary(&[12, 0x7fff, 0]).name(), "0x7fff");
    }

    #[test]
    fn of_the_unknown_types_only_zero_is_unsound() {
        let of_type = |kind: u32| is_sound(&[12, kind, 0].map(u32::to_be_bytes).concat());
        assert_eq!([0, 5, u32::MAX].map(of_type), [false, true, true]);
    }

    #[test]
    fn a_result_is_sound_only_if_all_its_parts_fit() {
        let is_sound = |words: &[u32]| {
            is_sound(&words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>())
        };
        // A number in place, and the string "abcd" in a block.
        let sound =
            [76, 0x7001, 0, 0, 0, 2, 7, 1, 0, 1, 9, 8, 1, 1, 1, 16, 0x0600_0009, 0x6162_6364, 0];
        assert!(is_sound(&sound));
        assert!((3..sound.len()).all(|length| !is_sound(&sound[..length])));
        assert!(!is_sound(&[&sound[..], &[0]].concat()));
        for (at, word) in [
            (5, 0),
            (5, 3),
            (7, 0),
            (7, u32::MAX),
            (13, 3),
            (15, 2),
            (16, 0x0300_0009),
            (16, 0x06ff_ffff),
        ] {
            let mut words = sound;
            words[at] = word;
            assert!(!is_sound(&words), "{at}: {word}");
        }
    }
}
