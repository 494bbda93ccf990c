//! Reading a trace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::chunk::{Chunk, Column, Found, Unpacker};
use crate::relay::{self, Relay};
use crate::{Catalog, Damage, Error, Event, Header, ImageId, Library, Note, Series, event_decoder};

/// Takes the stream of a trace.
pub trait Sink {
    fn event(&mut self, event: &Event);

    /// Takes some events at once.
    fn series(&mut self, series: Series) {
        series.events().for_each(|event| self.event(&event));
    }

    /// Takes the next note, which is `time` nanoseconds into the trace.
    fn note(&mut self, _image: ImageId, _time: u64, _note: &Note) {}
}

/// Where a trace ends, and why there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The writer finished the trace.
    Complete,
    /// The writer is still at work, was killed or ran out of space; or part of the file is missing.
    CutShort,
    /// Nothing from this offset on can be trusted.
    Damaged { offset: u64, damage: Damage },
}

/// An open trace: as much of a file as was whole when it was opened.
#[derive(Debug)]
pub struct Trace {
    file: File,
    /// The offset after the last whole chunk.
    end: u64,
    header: Header,
    catalog: Catalog,
    ending: Ending,
}

impl Trace {
    /// Opens an uncompressed trace and reads its catalog. `-` is standard input.
    /// [`Opened::open`](crate::Opened::open) takes any file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Self::from_stream(io::stdin().lock());
        }
        let file = File::open(path)?;
        if file.metadata()?.is_file() { Self::from_file(file) } else { Self::from_stream(file) }
    }

    /// Reads a trace that can be read only once, by way of a temporary file.
    pub fn from_stream(mut stream: impl Read) -> Result<Self, Error> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut stream.by_ref().take(Header::SIZE as u64), &mut file)?;
        Header::read(&file)?;
        io::copy(&mut stream, &mut file)?;
        Self::from_file(file)
    }

    /// Reads the catalog of a regular file.
    pub fn from_file(file: File) -> Result<Self, Error> {
        let header = Header::read(&file)?;
        let length = file.metadata()?.len();
        let (mut unpacker, mut chunk) = (Unpacker::default(), Chunk::default());
        let mut catalog = Catalog::new(header);
        let mut offset = Header::SIZE as u64;
        let ending = loop {
            if catalog.is_finished {
                let trailing = Ending::Damaged { offset, damage: Damage::Trailing };
                break if offset == length { Ending::Complete } else { trailing };
            }
            match unpacker.fetch(&file, offset, length)? {
                Found::Chunk(end) => {
                    let unpacked = unpacker.unpack(Column::CATALOG, &mut chunk);
                    let absorbed = unpacked.and_then(|()| catalog.absorb(&chunk, end));
                    absorbed.map_err(|damage| Error::Damaged { offset, damage })?;
                    offset = end;
                }
                Found::End => break Ending::CutShort,
                Found::Damage(damage) if catalog.images().is_empty() => {
                    return Err(Error::Damaged { offset, damage });
                }
                Found::Damage(damage) => break Ending::Damaged { offset, damage },
            }
        };
        Ok(Self { file, end: offset, header, catalog, ending })
    }

    /// Looks up, in local files with the right build id, the frames that the trace has not named.
    /// Returns the libraries that could not be used.
    pub fn symbolize(&mut self, options: &symbols::Options) -> Vec<(Library, symbols::Error)> {
        self.catalog.name_frames(options)
    }

    pub fn header(&self) -> Header {
        self.header
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// Gives `sink` every event and note, and now and then tells `progress` how many events that
    /// were so far. A snapshot is refused, or it would pass for a process that did nothing.
    pub fn read(&self, sink: &mut impl Sink, progress: &mut dyn FnMut(u64)) -> Result<(), Error> {
        if self.catalog.is_snapshot() {
            return Err(Error::Snapshot);
        }
        relay::run(|relay| self.decode(relay), sink, progress)
    }

    fn decode(&self, relay: &mut Relay) -> Result<(), Error> {
        let (mut unpacker, mut chunk) = (Unpacker::default(), Chunk::default());
        let (mut offset, mut events) = (Header::SIZE as u64, 0_u64);
        while offset < self.end {
            let end = match unpacker.fetch(&self.file, offset, self.end) {
                Ok(Found::Chunk(end)) => end,
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(error.into());
                }
                _ => return Err(Error::Changed),
            };
            unpacker
                .unpack(Column::COUNT, &mut chunk)
                .and_then(|()| {
                    event_decoder::decode(&chunk, self.header.time_step, &self.catalog, relay)
                })
                .map_err(|damage| Error::Damaged { offset, damage })?;
            offset = end;
            events = events.saturating_add(chunk.events);
            relay.progress(events);
        }
        Ok(())
    }
}

/// Files with right checksums and contents that no writer of this version makes.
#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::chunk::Packer;
    use crate::event_codec::Encoder;
    use crate::wire::Put;
    use crate::{Kind, MAX_FRAMES, Run, Scan, Start, Verdict, Writer};

    struct Count(usize);

    impl Sink for Count {
        fn event(&mut self, _: &Event) {
            self.0 += 1;
        }
    }

    /// How many events a chunk of 20 gives after `change`.
    fn events_after(change: impl FnOnce(&mut Chunk)) -> Result<usize, Error> {
        let (mut chunk, mut encoder) = (Chunk::default(), Encoder::new(1));
        encoder.note(ImageId(0), 0, &Note::Start(Start::default()), &mut chunk);
        for id in 0..20 {
            let kind = if id % 3 == 0 { Kind::Release } else { Kind::Acquire { requested: id } };
            let event = Event::new(ImageId(0), resource::Resource::MEMORY, kind, id * 8, id);
            encoder.event(&Event { time: id, ..event }, &mut chunk);
        }
        change(&mut chunk);
        let bytes = [&Header::now().encode(), Packer::new()?.pack(&chunk, 0)?].concat();
        let mut count = Count(0);
        Trace::from_stream(&bytes[..])?.read(&mut count, &mut |_| {})?;
        Ok(count.0)
    }

    #[test]
    fn unknown_records_are_skipped_only_if_optional() {
        for column in [Column::Definitions, Column::Notes] {
            let with =
                |tag| events_after(|chunk| chunk[column].record(tag, |out| out.extend([1; 9])));
            assert_eq!(with(64).unwrap(), 20);
            assert!(with(63).unwrap_err().to_string().contains("record type 63 is unknown"));
        }
    }

    #[test]
    fn a_huge_length_is_damage() {
        let result = events_after(|chunk| {
            chunk[Column::Definitions].record(1, |out| out.number(u64::MAX));
        });
        assert!(matches!(result, Err(Error::Damaged { offset: 28, damage: Damage::Overrun })));
    }

    /// What is said of a chunk that has `part` this many times at the end of a column.
    fn refusal(column: Column, part: &[u8], times: usize) -> Option<String> {
        let result = events_after(|chunk| {
            chunk[Column::Definitions].record(2, |frame| frame.extend([1, 1]));
            chunk[column].extend(part.repeat(times));
        });
        result.err().map(|error| error.to_string())
    }

    fn record(tag: u64, fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.record(tag, fill);
        bytes
    }

    #[test]
    fn a_small_file_cannot_inflate_the_catalog() {
        // The byte 1 is the number 0, and 3 is 1.
        let list = |tag, head: &[u8], count: u16, item: &[u8]| {
            record(tag, |out| {
                out.extend(head);
                out.number(count);
                out.extend(item.repeat(count.into()));
            })
        };
        for (column, part, times) in [
            (Column::Definitions, record(1, |out| out.extend([1, 1])), 2 << 20),
            (Column::Definitions, record(2, |out| out.extend([1, 1])), 2 << 20),
            (Column::Definitions, list(3, &[1], 1024, &[1, 1, 1]), 2 << 10),
            (Column::Notes, record(1, |out| out.extend([1; 9])), 1 << 20),
            (Column::Notes, list(64, &[1; 5], 4096, &[3, 1, 1, 1]), 1 << 10),
            (Column::Notes, list(66, &[1; 2], 4096, &[1, 3, 1]), 1 << 10),
        ] {
            assert_eq!(refusal(column, &part, 10), None);
            let message = refusal(column, &part, times).unwrap();
            assert!(
                message.contains("byte 28: its processes, stacks and names take over 6"),
                "{message}"
            );
        }
    }

    #[test]
    fn what_was_written_is_read_however_well_it_compresses() {
        let mut writer = Writer::new(Vec::new(), Header::now()).unwrap();
        let image = writer.start(0, Start::default());
        let run = |index: u64| Run { first: 2 * index, length: 1, verdict: Verdict::Direct };
        let runs: Vec<_> = (0..4 << 20).map(run).collect();
        writer.scan(image, 0, Scan { obstacle: None, nanoseconds: 0 }, &runs);
        let trace = Trace::from_stream(&writer.finish().unwrap().0[..]).unwrap();
        assert!(trace.catalog().image(image).verdicts == runs);
    }

    #[test]
    fn stacks_texts_and_lists_are_read_up_to_their_limits() {
        let said = |message: &str| Some(format!("the trace is damaged at byte 28: {message}"));
        let stack = |frames| refusal(Column::Nodes, &[3, 1], frames);
        assert_eq!(stack(MAX_FRAMES), None);
        assert_eq!(stack(MAX_FRAMES + 1), said("a stack has more than 4096 frames"));

        let filled = |tag, head: &[u8], count: u32, length| {
            let part = record(tag, |out| {
                out.extend(head);
                out.number(count);
                out.extend(vec![1; length]);
            });
            refusal(Column::Definitions, &part, 1)
        };
        assert_eq!(filled(1, &[], 1 << 20, 2 << 20), None);
        assert_eq!(filled(1, &[], (1 << 20) + 1, 2 << 20), said("a text is longer than 1 MiB"));
        assert_eq!(filled(3, &[1], 1025, 4096), said("a list has more than 1024 items"));
    }

    #[test]
    fn a_column_that_claims_over_64_mib_is_not_unpacked() {
        let mut body = vec![1, 1];
        body.number((64_u32 << 20) + 1);
        let mut head = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes).concat();
        head.extend(crc32fast::hash(&head).to_le_bytes());
        let error = Trace::from_stream(&[Header::now().encode(), head, body].concat()[..]);
        assert!(error.unwrap_err().to_string().ends_with("a chunk is larger than 64 MiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_contents_give_events_or_damage(edits: Vec<(u8, u8, u8)>, count in 1..6_usize) {
            use Column::*;
            let columns = [Definitions, Nodes, Notes, Ops, Details, Times, Sizes, Slack, OtherIds];
            let result = events_after(|chunk| {
                for &(column, index, byte) in edits.iter().take(count) {
                    let column = &mut chunk[columns[usize::from(column) % columns.len()]];
                    let index = usize::from(index) % (column.len() + 1);
                    match column.get_mut(index) {
                        Some(old) => *old = byte,
                        None => column.push(byte),
                    }
                }
            });
            prop_assert!(matches!(result, Ok(0..=25) | Err(Error::Damaged { .. })), "{:?}", result);
        }
    }
}
