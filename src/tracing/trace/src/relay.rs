//! Decoding on one thread what a sink takes on another. Each has about half of the work.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::{mem, thread};

use crate::event_codec::{decode_arg, encode_args};
use crate::wire::Cursor;
use crate::{Error, Event, Head, ImageId, Member, Note, Series, Sink};

/// The batches that are on their way fit in a processor's own cache.
const BATCH_MEMBERS: usize = 4096;
const BATCH_ITEMS: usize = 1024;
/// Arguments and notes can be long.
const BATCH_LONG_ITEMS: usize = 64;
const BACKLOG: usize = 2;

/// What comes between members.
enum Item {
    /// That of the members which follow.
    Head(Head),
    /// An event, and its arguments as a file has them, if there are any.
    Event(Event<'static>, Vec<u8>),
    Note(Box<(ImageId, u64, Note)>),
    /// How many events there have been.
    Progress(u64),
}

#[derive(Default)]
struct Batch {
    members: Vec<Member>,
    /// Each with the number of those members that come before it.
    items: Vec<(usize, Item)>,
}

/// The decoder's end.
pub struct Relay {
    batch: Batch,
    long_items: usize,
    full: SyncSender<Batch>,
    empty: Receiver<Batch>,
}

impl Relay {
    /// Begins a series. It goes on after any other event or note.
    #[inline(never)]
    pub fn head(&mut self, head: Head) {
        self.push(Item::Head(head), false);
    }

    #[inline(always)]
    pub fn member(&mut self, member: Member) {
        self.batch.members.push(member);
        if self.batch.members.len() >= BATCH_MEMBERS {
            self.send();
        }
    }

    #[inline(never)]
    pub fn event(&mut self, event: &Event) {
        let (mut bytes, has_args) = (Vec::new(), !event.args.is_empty());
        if has_args {
            encode_args(event.args, &mut bytes);
        }
        self.push(Item::Event(Event { args: &[], ..*event }, bytes), has_args);
    }

    pub fn note(&mut self, image: ImageId, time: u64, note: Note) {
        self.push(Item::Note(Box::new((image, time, note))), true);
    }

    pub fn progress(&mut self, events: u64) {
        self.push(Item::Progress(events), false);
    }

    #[inline(always)]
    fn push(&mut self, item: Item, is_long: bool) {
        self.batch.items.push((self.batch.members.len(), item));
        self.long_items += usize::from(is_long);
        if self.batch.items.len() >= BATCH_ITEMS || self.long_items >= BATCH_LONG_ITEMS {
            self.send();
        }
    }

    #[inline(never)]
    fn send(&mut self) {
        let batch = mem::replace(&mut self.batch, self.empty.try_recv().unwrap_or_default());
        self.long_items = 0;
        // This fails only while the other thread unwinds.
        let _ = self.full.send(batch);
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
            let mut relay = Relay { batch: Batch::default(), long_items: 0, full, empty };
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
    let mut head = None;
    for mut batch in batches {
        let mut done = 0;
        for (before, item) in batch.items.drain(..) {
            give(head, &batch.members[mem::replace(&mut done, before)..before], sink);
            match item {
                Item::Head(next) => head = Some(next),
                Item::Event(event, bytes) => {
                    let decode = || Cursor(&bytes).list(Event::MAX_ARGS, decode_arg);
                    let args = if bytes.is_empty() { Ok(Vec::new()) } else { decode() };
                    sink.event(&Event { args: &args.expect("they were just encoded"), ..event });
                }
                Item::Note(note) => sink.note(note.0, note.1, &note.2),
                Item::Progress(events) => progress(events),
            }
        }
        give(head, &batch.members[done..], sink);
        batch.members.clear();
        let _ = give_back.send(batch);
    }
}

/// The one place where the sink's code for a series is inlined.
#[inline(never)]
fn give(head: Option<Head>, members: &[Member], sink: &mut impl Sink) {
    if !members.is_empty() {
        sink.series(Series { head: head.expect("it comes before its members"), members });
    }
}
