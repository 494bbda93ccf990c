//! Decoding on one thread what a sink takes on another. Each has about half of the work.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::{mem, thread};

use crate::event_codec::{decode_arg, encode_args};
use crate::wire::Cursor;
use crate::{Error, Event, ImageId, Note, Sink};

/// The batches that are on their way fit in a processor's own cache.
const BATCH_EVENTS: usize = 1024;
const BACKLOG: usize = 4;

/// What is no plain event.
enum Rare {
    /// An event, and its arguments as a file has them.
    Event(Event<'static>, Vec<u8>),
    Note(ImageId, u64, Note),
    /// How many events there have been.
    Progress(u64),
}

#[derive(Default)]
struct Batch {
    events: Vec<Event<'static>>,
    /// Each with the number of those events that come before it.
    rare: Vec<(usize, Rare)>,
}

/// The decoder's end.
pub struct Relay {
    batch: Batch,
    full: SyncSender<Batch>,
    empty: Receiver<Batch>,
}

impl Relay {
    pub fn progress(&mut self, events: u64) {
        self.push_rare(Rare::Progress(events));
    }

    #[inline(never)]
    fn push_rare(&mut self, rare: Rare) {
        self.batch.rare.push((self.batch.events.len(), rare));
        if self.batch.rare.len() >= BATCH_EVENTS / 16 {
            self.send();
        }
    }

    #[inline(never)]
    fn send(&mut self) {
        let batch = mem::replace(&mut self.batch, self.empty.try_recv().unwrap_or_default());
        // This fails only while the other thread unwinds.
        let _ = self.full.send(batch);
    }
}

impl Sink for Relay {
    #[inline(always)]
    fn event(&mut self, event: &Event) {
        let plain = Event { args: &[], ..*event };
        if !event.args.is_empty() {
            let mut bytes = Vec::new();
            encode_args(event.args, &mut bytes);
            return self.push_rare(Rare::Event(plain, bytes));
        }
        self.batch.events.push(plain);
        if self.batch.events.len() >= BATCH_EVENTS {
            self.send();
        }
    }

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        self.push_rare(Rare::Note(image, time, note.clone()));
    }
}

/// Gives `sink` all that `decode` gives its relay, also before an error.
pub fn run(
    decode: impl FnOnce(&mut Relay) -> Result<(), Error> + Send,
    sink: &mut impl Sink,
    progress: &mut dyn FnMut(u64),
) -> Result<(), Error> {
    let ((full, batches), (give_back, empty)) = (sync_channel(BACKLOG), channel());
    thread::scope(|scope| {
        let decoder = thread::Builder::new().spawn_scoped(scope, move || {
            let mut relay = Relay { batch: Batch::default(), full, empty };
            let result = decode(&mut relay);
            relay.send();
            result
        })?;
        deliver(batches, &give_back, sink, progress);
        decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn deliver(
    batches: Receiver<Batch>,
    give_back: &Sender<Batch>,
    sink: &mut impl Sink,
    progress: &mut dyn FnMut(u64),
) {
    for mut batch in batches {
        let mut done = 0;
        for (before, rare) in batch.rare.drain(..) {
            give(&batch.events[mem::replace(&mut done, before)..before], sink);
            match rare {
                Rare::Event(event, bytes) => {
                    let args = Cursor(&bytes).list(Event::MAX_ARGS, decode_arg);
                    give(&[Event { args: &args.expect("they were just encoded"), ..event }], sink);
                }
                Rare::Note(image, time, note) => sink.note(image, time, &note),
                Rare::Progress(events) => progress(events),
            }
        }
        give(&batch.events[done..], sink);
        batch.events.clear();
        let _ = give_back.send(batch);
    }
}

/// The one place where the sink's code is inlined.
#[inline(never)]
fn give(events: &[Event], sink: &mut impl Sink) {
    events.iter().for_each(|event| sink.event(event));
}
