//! The container: a header, then checksummed chunks of separately compressed columns.

use std::fs::File;
use std::io;
use std::ops::{Index, IndexMut};
use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch};

use crate::wire::{Cursor, Put};
use crate::{Damage, Error};

/// The version of the format that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;
const MAGIC: [u8; 8] = *b"\x89rtrace\n";
/// The most bytes in a chunk, both as stored and with its columns decompressed.
const MAX_CHUNK: usize = 64 << 20;
const CHUNK_HEADER: usize = 12;

/// What holds for a whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// When the trace began, in nanoseconds since 1970.
    pub started: u64,
    /// The precision of event times, in nanoseconds. A finer one makes a larger file.
    pub time_step: u32,
}

impl Header {
    pub(crate) const SIZE: usize = 28;

    /// The header of a trace that begins now, with times to 0.1 ms.
    pub fn now() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: since_1970.as_nanos() as u64, time_step: 100_000 }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (started, step) = (self.started.to_le_bytes(), self.time_step.to_le_bytes());
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &step, &started].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn read(file: &File) -> Result<Self, Error> {
        let mut bytes = [0; Self::SIZE];
        let length = file.metadata()?.len().min(Self::SIZE as u64) as usize;
        file.read_exact_at(&mut bytes[..length], 0)?;
        if length == 0 {
            Err(Error::Empty)
        } else if !MAGIC.starts_with(&bytes[..length.min(MAGIC.len())]) {
            Err(Error::NotATrace(other_kind(&bytes[..length])))
        } else if length < Self::SIZE {
            Err(Error::ShortHeader)
        } else if word(&bytes, 8) > VERSION {
            Err(Error::Newer(word(&bytes, 8)))
        } else if word(&bytes, 24) != crc32fast::hash(&bytes[..24]) {
            Err(Error::Damaged { offset: 0, damage: Damage::Checksum })
        } else {
            let started = u64::from(word(&bytes, 16)) | u64::from(word(&bytes, 20)) << 32;
            Ok(Self { started, time_step: word(&bytes, 12) })
        }
    }
}

fn other_kind(start: &[u8]) -> Option<&'static str> {
    let kinds: [(&[u8], _); 6] = [
        (b"\x7fELF", "a program or a library"),
        (b"\x1f\x8b", "a file compressed with gzip"),
        (b"\x28\xb5\x2f\xfd", "a file compressed with zstd"),
        (b"PERFILE2", "a recording of perf"),
        (b"version=", "a text file of sp-rtrace"),
        (b"{", "JSON"),
    ];
    kinds.into_iter().find(|kind| start.starts_with(kind.0)).map(|kind| kind.1)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]))
}

/// The columns of a chunk, in their order. Like values stand together, so they compress well.
#[derive(Clone, Copy)]
pub enum Column {
    Definitions,
    Nodes,
    Notes,
    Ops,
    Details,
    Times,
    Sizes,
    Slack,
    AcquiredIds,
    OtherIds,
    Stacks,
}

impl Column {
    /// How many columns the catalog is made from.
    pub const CATALOG: usize = Self::Notes as usize + 1;
    pub const COUNT: usize = Self::Stacks as usize + 1;
}

/// The contents of a chunk.
#[derive(Default)]
pub struct Chunk {
    /// How many events it has.
    pub events: u64,
    /// The time of its latest event.
    pub latest: u64,
    columns: [Vec<u8>; Column::COUNT],
}

impl Index<Column> for Chunk {
    type Output = Vec<u8>;

    #[inline(always)]
    fn index(&self, column: Column) -> &Vec<u8> {
        &self.columns[column as usize]
    }
}

impl IndexMut<Column> for Chunk {
    #[inline(always)]
    fn index_mut(&mut self, column: Column) -> &mut Vec<u8> {
        &mut self.columns[column as usize]
    }
}

impl Chunk {
    /// The length of all its columns.
    pub fn len(&self) -> usize {
        self.columns.iter().map(Vec::len).sum()
    }

    /// The length of the columns that the catalog is made from.
    pub fn catalog_len(&self) -> usize {
        self.columns[..Column::CATALOG].iter().map(Vec::len).sum()
    }

    pub fn clear(&mut self) {
        (self.events, self.latest) = (0, 0);
        self.columns.iter_mut().for_each(Vec::clear);
    }
}

/// How hard to compress a column. Looking for repeats in noise is a fifth of a recorder's work.
#[derive(Clone, Copy)]
enum Effort {
    Repeats,
    /// Only give common bytes short codes.
    Codes,
    None,
}

const CHUNKS_PER_TRIAL: u8 = 8;

impl Effort {
    /// What is worth it for a column that has just gone from one length to another.
    fn after(plain: usize, compressed: usize) -> Self {
        match () {
            () if compressed < 16 << 10 || compressed < plain / 3 => Self::Repeats,
            () if compressed < plain / 10 * 9 => Self::Codes,
            () => Self::None,
        }
    }

    fn parameters(self) -> [CParameter; 2] {
        let (level, codes) = match self {
            Self::Repeats => (1, ParamSwitch::Enable),
            Self::Codes => (-256, ParamSwitch::Enable),
            Self::None => (-256, ParamSwitch::Disable),
        };
        [CParameter::CompressionLevel(level), CParameter::LiteralCompressionMode(codes)]
    }
}

/// Turns chunks into bytes.
pub struct Packer {
    compressor: Compressor<'static>,
    /// For each column, what has lately paid, and for how many more chunks that is taken to hold.
    efforts: [(Effort, u8); Column::COUNT],
    column: Vec<u8>,
    bytes: Vec<u8>,
}

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        // Short matches in noisy columns cost more time than they save space.
        compressor.set_parameter(CParameter::MinMatch(7))?;
        Ok(Self {
            compressor,
            efforts: [(Effort::Repeats, 0); Column::COUNT],
            column: Vec::new(),
            bytes: Vec::new(),
        })
    }

    /// Pads the chunk with empty columns, if it is shorter than `least`.
    pub fn pack(&mut self, chunk: &Chunk, least: usize) -> io::Result<&[u8]> {
        let bytes = &mut self.bytes;
        bytes.clear();
        bytes.resize(CHUNK_HEADER, 0);
        bytes.number(chunk.events);
        bytes.number(chunk.latest);
        for (column, (effort, turns)) in chunk.columns.iter().zip(&mut self.efforts) {
            bytes.number(column.len() as u64);
            if !column.is_empty() {
                self.column.clear();
                self.column.reserve(zstd::zstd_safe::compress_bound(column.len()));
                let is_trial = *turns == 0;
                let now = if is_trial { Effort::Repeats } else { *effort };
                now.parameters()
                    .into_iter()
                    .try_for_each(|it| self.compressor.set_parameter(it))?;
                let length = self.compressor.compress_to_buffer(column, &mut self.column)?;
                if is_trial {
                    (*effort, *turns) = (Effort::after(column.len(), length), CHUNKS_PER_TRIAL);
                }
                *turns -= 1;
                bytes.number(self.column.len() as u64);
                bytes.extend_from_slice(&self.column);
            }
        }
        while bytes.len() < least {
            bytes.number(0_u8);
        }
        let (header, body) = bytes.split_at_mut(CHUNK_HEADER);
        if chunk.len().max(body.len()) > MAX_CHUNK {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, Damage::Oversized));
        }
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..8].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let check = crc32fast::hash(&header[..8]);
        header[8..].copy_from_slice(&check.to_le_bytes());
        Ok(bytes)
    }
}

/// What stands at an offset of the file.
pub enum Found {
    /// A whole chunk, which ends at this offset.
    Chunk(u64),
    /// Part of a chunk, or nothing.
    End,
    /// Bytes that are not what was written.
    Damage(Damage),
}

/// Turns bytes into chunks.
#[derive(Default)]
pub struct Unpacker {
    decompressor: Decompressor<'static>,
    body: Vec<u8>,
}

impl Unpacker {
    /// Reads and checks the chunk at `offset`, looking no further than `limit`.
    pub fn fetch(&mut self, file: &File, offset: u64, limit: u64) -> io::Result<Found> {
        let mut header = [0; CHUNK_HEADER];
        let start = offset + CHUNK_HEADER as u64;
        if start > limit {
            return Ok(Found::End);
        }
        file.read_exact_at(&mut header, offset)?;
        let length = word(&header, 0) as usize;
        if word(&header, 8) != crc32fast::hash(&header[..8]) {
            return Ok(Found::Damage(Damage::Checksum));
        } else if length > MAX_CHUNK {
            return Ok(Found::Damage(Damage::Oversized));
        } else if start + length as u64 > limit {
            return Ok(Found::End);
        }
        self.body.resize(length, 0);
        file.read_exact_at(&mut self.body, start)?;
        let is_whole = word(&header, 4) == crc32fast::hash(&self.body);
        Ok(if is_whole {
            Found::Chunk(start + length as u64)
        } else {
            Found::Damage(Damage::Checksum)
        })
    }

    /// Decompresses the first `columns` columns of the chunk that was fetched last.
    pub fn unpack(&mut self, columns: usize, chunk: &mut Chunk) -> Result<(), Damage> {
        let mut body = Cursor(&self.body);
        (chunk.events, chunk.latest) = (body.number()?, body.number()?);
        let mut room = MAX_CHUNK;
        for column in &mut chunk.columns[..columns] {
            let length = body.small()?;
            room = room.checked_sub(length).ok_or(Damage::Oversized)?;
            column.clear();
            if length > 0 {
                column.reserve_exact(length);
                let unpacked = self.decompressor.decompress_to_buffer(body.bytes()?, column);
                if unpacked.ok() != Some(length) {
                    return Err(Damage::Compression);
                }
            }
        }
        Ok(())
    }
}
