//! Events of the resources whose ids are kept in the common table, because a release does
//! not tell the size, or may name an id that was never seen.

use resource::{Arg, Function, Resource};

use super::report;
use crate::image::types::Event;
use crate::store::live::ids::LIVE;
use crate::store::table::{IdInfo, or_miss};

/// Reports an acquisition, and keeps its id. An id that is still live must have ended unseen.
pub fn acquire(event: Event, note: u32, args: &[Arg<'_>]) {
    release(event.resource, event.function, event.id, &[]);
    let info = IdInfo { size: event.size, site: report::acquire(event, event.size, args), note };
    or_miss(LIVE.insert(event.resource, event.id, info));
}

/// Reports the release of an id, if it is live, and gives what was kept of it.
pub fn release(
    resource: Resource,
    function: Function,
    id: u64,
    args: &[Arg<'_>],
) -> Option<IdInfo> {
    let info = or_miss(LIVE.remove(resource, id))??;
    report::release(Event { resource, function, id, size: info.size }, info.site, args);
    Some(info)
}

/// What is kept of an id, if it is live.
pub fn find(resource: Resource, id: u64) -> Option<IdInfo> {
    or_miss(LIVE.update(resource, id, |_| {}))?
}

/// Reports the release of every live id of a resource.
pub fn release_all(resource: Resource, function: Function) {
    LIVE.extract(&mut |of, _, _| of == resource, &mut |id, info| {
        report::release(Event { resource, function, id, size: info.size }, info.site, &[]);
    });
}
