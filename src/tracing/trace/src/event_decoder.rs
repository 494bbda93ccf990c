//! Reading the columns that [`crate::event_codec`] writes.

use resource::{Function, Resource};

use crate::chunk::{Chunk, Column};
use crate::event_codec::{
    ACQUIRE, ALIGNED_ID, FAIL, HAS_ARGS, HAS_STACK, KIND, MAX_FORMS, OP_FORM, OP_NOTE, OP_TIME,
    REF, RELEASE, ROUND_SIZE, SPLIT, TRIM, UNREF, decode_arg, size_shift,
};
use crate::id_codec::Classes;
use crate::note::{self, Note};
use crate::relay::Relay;
use crate::wire::{Cursor, unzigzag};
use crate::{Catalog, Damage, Event, Head, ImageId, Kind, Member, StackId};

const USUAL_ACQUIRE: u8 = ACQUIRE | HAS_STACK | ALIGNED_ID | ROUND_SIZE;
const USUAL_RELEASE: u8 = RELEASE | ALIGNED_ID | ROUND_SIZE;
/// No form has this family.
const NO_FAMILY: u8 = u8::MAX;

#[derive(Clone, Copy)]
struct Form {
    image: ImageId,
    thread: u32,
    context: u32,
    function: Function,
    resource: Resource,
    flags: u8,
    /// The number of the first form whose events can be in a series with this one's.
    family: u8,
}

struct Decoder<'a> {
    catalog: &'a Catalog,
    relay: &'a mut Relay,
    details: Cursor<'a>,
    sizes: Cursor<'a>,
    slack: Cursor<'a>,
    stacks: Cursor<'a>,
    acquired_ids: Cursor<'a>,
    other_ids: Cursor<'a>,
    classes: Classes,
    stack_count: usize,
    time: u64,
    unaligned_id: u64,
    /// That of the series which the relay is in, if that has this time.
    family: u8,
}

/// Gives `relay` the events and notes of a chunk. All that they refer to is in `catalog`.
pub fn decode(
    chunk: &Chunk,
    time_step: u32,
    catalog: &Catalog,
    relay: &mut Relay,
) -> Result<(), Damage> {
    let column = |column| Cursor(&chunk[column]);
    let (mut notes, mut times) = (column(Column::Notes), column(Column::Times));
    let mut forms: Vec<Form> = Vec::new();
    let mut decoder = Decoder {
        catalog,
        relay,
        details: column(Column::Details),
        sizes: column(Column::Sizes),
        slack: column(Column::Slack),
        stacks: column(Column::Stacks),
        acquired_ids: column(Column::AcquiredIds),
        other_ids: column(Column::OtherIds),
        classes: Classes::default(),
        stack_count: catalog.stack_count(),
        time: 0,
        unaligned_id: 0,
        family: NO_FAMILY,
    };
    for &op in &chunk[Column::Ops] {
        match (forms.get(usize::from(op)), op) {
            // The usual two are taken as constants, which spares each the tests of the others.
            (Some(form), _) if form.flags == USUAL_ACQUIRE => decoder.event(form, USUAL_ACQUIRE)?,
            (Some(form), _) if form.flags == USUAL_RELEASE => decoder.event(form, USUAL_RELEASE)?,
            (Some(form), _) => decoder.event(form, form.flags)?,
            (None, OP_FORM) => decoder.add_form(&mut forms)?,
            (None, OP_TIME) => {
                let change = unzigzag(times.number()?).wrapping_mul(time_step.max(1).into());
                (decoder.time, decoder.family) = (decoder.time.wrapping_add(change), NO_FAMILY);
            }
            (None, OP_NOTE) => {
                if let Some((image, time, note)) = Note::decode(&mut notes)? {
                    decoder.relay.note(decoder.defined(image)?, time, note);
                }
            }
            (None, _) => return Err(Damage::Undefined),
        }
    }
    Ok(())
}

impl Decoder<'_> {
    fn defined(&self, image: ImageId) -> Result<ImageId, Damage> {
        (image.index() < self.catalog.images().len()).then_some(image).ok_or(Damage::Undefined)
    }

    #[inline(never)]
    fn add_form(&mut self, forms: &mut Vec<Form>) -> Result<(), Damage> {
        if forms.len() == MAX_FORMS {
            forms.clear();
            self.family = NO_FAMILY;
        }
        let details = &mut self.details;
        let (image, thread, context) =
            (ImageId(details.small()?), details.small()?, details.small()?);
        let (function, resource) = (Function(details.small()?), note::resource(details.number()?)?);
        let (flags, image) = (details.small()?, self.defined(image)?);
        let is_kin = |it: &Form| {
            (it.thread, it.image, it.context, it.resource) == (thread, image, context, resource)
        };
        let family = forms.iter().position(is_kin).unwrap_or(forms.len()) as u8;
        forms.push(Form { image, thread, context, function, resource, flags, family });
        Ok(())
    }

    /// `flags` are the form's.
    #[inline(always)]
    fn event(&mut self, form: &Form, flags: u8) -> Result<(), Damage> {
        let (acquires, is_release) = (flags & KIND == ACQUIRE, flags & KIND == RELEASE);
        let size = self.sizes.short_number()? << size_shift(flags);
        let code = if acquires { self.acquired_ids.number()? } else { self.other_ids.number()? };
        let id = if flags & ALIGNED_ID != 0 {
            self.classes.of(form.thread).get(size).decode(code, acquires)
        } else {
            self.unaligned_id = self.unaligned_id.wrapping_add(unzigzag(code));
            self.unaligned_id
        };
        let requested = if acquires { size.wrapping_sub(self.slack.short_number()?) } else { 0 };
        let stack =
            if flags & HAS_STACK != 0 { StackId(self.stacks.small()?) } else { StackId::NONE };
        if flags & HAS_STACK != 0 && stack.0 as usize >= self.stack_count {
            return Err(Damage::Undefined);
        }
        if !(acquires || is_release) || flags & HAS_ARGS != 0 || (size | requested) >> 32 != 0 {
            return self.whole_event(form, id, size, requested, stack);
        }
        if self.family != form.family {
            self.begin_series(form);
        }
        let (size, requested, function) = (size as u32, requested as u32, form.function);
        self.relay.member(Member { id, size, requested, stack, function, is_release });
        Ok(())
    }

    #[inline(never)]
    fn begin_series(&mut self, &Form { image, thread, context, resource, family, .. }: &Form) {
        self.family = family;
        self.relay.head(Head { image, thread, context, resource, time: self.time });
    }

    /// Reads the rest of an event that cannot be in a series.
    #[inline(never)]
    fn whole_event(
        &mut self,
        &Form { image, thread, context, function, resource, flags, .. }: &Form,
        id: u64,
        size: u64,
        requested: u64,
        stack: StackId,
    ) -> Result<(), Damage> {
        let details = &mut self.details;
        let kind = match flags & KIND {
            ACQUIRE => Kind::Acquire { requested },
            RELEASE => Kind::Release,
            REF => Kind::Ref,
            UNREF => Kind::Unref,
            FAIL => Kind::Fail { errno: details.small::<u32>()?.cast_signed() },
            kind @ (TRIM | SPLIT) => {
                Kind::Trim { address: id.wrapping_add(details.number()?), splits: kind == SPLIT }
            }
            _ => Kind::Describe,
        };
        let args = match flags & HAS_ARGS {
            0 => Vec::new(),
            _ => details.list(Event::MAX_ARGS, decode_arg)?,
        };
        let (plain, time) = (Event::new(image, resource, kind, id, size), self.time);
        self.relay.event(&Event { thread, time, function, context, stack, args: &args, ..plain });
        Ok(())
    }
}
