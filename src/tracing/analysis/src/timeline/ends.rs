//! When what a process holds stops counting.
//!
//! The recorder notes an end only when it has noticed it, and by then the parent may have started
//! the next child. The parent's wait is an event, and so tells better.

use foldhash::HashMap;
use resource::Resource;
use trace::{Catalog, Event, ImageId, Kind, Sink, Trace};

use crate::Filter;

/// The time at which each image ended. Those that are last have none.
#[derive(Clone, Debug)]
pub struct Ends(Vec<Option<u64>>);

struct Waits<'a> {
    catalog: &'a Catalog,
    /// By image.
    last_events: Vec<Option<u64>>,
    /// By the pids of the parent and the child.
    times: HashMap<(u32, u64), Vec<u64>>,
}

impl Sink for Waits<'_> {
    #[inline(always)]
    fn event(&mut self, event: &Event) {
        let last = &mut self.last_events[event.image.index()];
        *last = Some(event.time).max(*last);
        if event.resource == Resource::CHILD && event.kind == Kind::Release {
            let parent = self.catalog.image(event.image).start.pid;
            self.times.entry((parent, event.id)).or_default().push(event.time);
        }
    }
}

impl Ends {
    /// Reads a trace, if `filter` selects more than one of its images.
    pub fn new(
        trace: &Trace,
        filter: &Filter,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, trace::Error> {
        let (catalog, images) = (trace.catalog(), trace.catalog().images());
        if catalog.is_snapshot() || images.iter().filter(|it| filter.has_image(it)).count() < 2 {
            return Ok(Self(vec![None; images.len()]));
        }
        let mut waits =
            Waits { catalog, last_events: vec![None; images.len()], times: HashMap::default() };
        trace.read(&mut waits, progress)?;
        let ends = images.iter().zip(&waits.last_events).map(|(image, &last_event)| {
            let (noted, earliest) = (image.end?.0, last_event.unwrap_or(image.started));
            let waited = waits.times.get(&(image.start.ppid, image.start.pid.into()));
            let waited = waited.into_iter().flatten().find(|&&time| time >= earliest);
            Some(waited.map_or(noted, |&time| time.min(noted)).max(earliest))
        });
        let ends: Vec<_> = ends.collect();
        let selected = images.iter().zip(&ends).filter(|it| filter.has_image(it.0));
        let last = selected.map(|it| it.1.unwrap_or(u64::MAX)).max().unwrap_or(0);
        let last = last.min(filter.until.unwrap_or(u64::MAX));
        Ok(Self(ends.into_iter().map(|end| end.filter(|&end| end < last)).collect()))
    }

    pub fn of(&self, image: ImageId) -> Option<u64> {
        self.0[image.index()]
    }

    /// All of them, the latest first.
    pub(super) fn in_reverse(&self) -> Vec<(u64, ImageId)> {
        let all = self.0.iter().zip(0..).filter_map(|(&end, id)| Some((end?, ImageId(id))));
        let mut all: Vec<_> = all.collect();
        all.sort_unstable_by(|a, b| b.cmp(a));
        all
    }
}
