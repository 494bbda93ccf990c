//! Mappings that several threads make at once, while they are recorded.

use std::collections::BTreeMap;

use qa::Scratch;
use resource::Resource;
use rustix::process::Signal;
use trace::Kind;

use super::{attach, program, record, replay};

/// Of `remap.c`. Each round makes two mappings, and a third by splitting the first.
const THREADS: i64 = 3;

#[test]
#[ignore = "slow"]
fn a_stopped_recorder_costs_the_counts_no_mapping() {
    let scratch = Scratch::new();
    // This many rounds overfill the pool.
    let mut running = scratch.traced(&program(&scratch, "remap.c", "30000")).ready();
    let recorder = attach(&scratch, running.pid());
    recorder.signal(Signal::STOP);
    running.order(&[""]);
    recorder.signal(Signal::CONT);
    recorder.signal(Signal::INT);
    recorder.finish().says("events were lost");

    let mappings = 3 * THREADS * 30_000;
    let stat = scratch.stat_pid(running.pid());
    let counts = [("alloc.count", mappings), ("free.count", mappings), ("live.bytes", 0)];
    stat.complete().only().has("mapping.anon", &counts);
}

#[test]
fn an_address_is_released_before_another_thread_is_seen_to_map_it() {
    let scratch = Scratch::new();
    record(&scratch, &[], &program(&scratch, "remap.c", "20000"));
    let page = rustix::param::page_size() as u64;
    // The start of the mapping that each live page belongs to.
    let (mut live, mut mapped) = (BTreeMap::new(), 0);
    replay(&scratch, |_, event| {
        let pages = |start| (start..start + event.size).step_by(page as usize);
        let is_possible = match event.kind {
            _ if event.resource != Resource::MAPPING_ANON => return,
            Kind::Acquire { .. } => {
                mapped += 1;
                pages(event.id).all(|page| live.insert(page, event.id).is_none())
            }
            Kind::Release => pages(event.id).all(|page| live.remove(&page).is_some()),
            Kind::Trim { address, .. } => {
                pages(address).all(|page| live.remove(&page) == Some(event.id))
            }
            _ => true,
        };
        assert!(is_possible, "out of order: {event:?}");
    });
    assert_eq!((mapped, live.len()), (2 * THREADS * 20_000, 0));
}
