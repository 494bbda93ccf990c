//! A reading in pprof's format.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use naming::Naming;
use pprof::Profile;
use resource::{Amount, Rule};

use crate::totals::{Reading, Sample};

/// How a profile is to look.
#[derive(Clone, Copy, Default)]
pub struct Style {
    /// Whether tools show first what was acquired, and not what is held.
    pub leads_with_alloc: bool,
    /// Whether stacks keep the calls inside the user's line. Tools blame the innermost call.
    pub has_whole_stacks: bool,
    /// The time over which its figures are differences, or zero.
    pub interval: Duration,
}

pub fn encode(reading: &Reading, style: Style, naming: &Naming) -> io::Result<Vec<u8>> {
    let stage =
        if style.leads_with_alloc || reading.shape.rule == Rule::Flow { "alloc" } else { "inuse" };
    let default = format!("{stage}_{}", if reading.shape.sized { "space" } else { "objects" });
    let start = (SystemTime::now() - style.interval).duration_since(UNIX_EPOCH).unwrap_or_default();
    let [time, duration] = [start, style.interval].map(|time| time.as_nanos() as u64);
    let mut profile = Profile::new(&["alloc", "inuse"], &default, time, duration);
    profile.period(reading.period.unwrap_or(1));
    if reading.period.is_some_and(|period| period > 1) {
        profile.comment(
            "figures are estimates from samples, and `other` has what no sample accounts for",
        );
    }
    reading.gaps.iter().for_each(|gap| profile.comment(gap.meaning()));
    let (mut locations, mut lacks_names) = (HashMap::new(), false);
    for Sample { key, description, alloc, live } in &reading.samples {
        let values = vec![alloc.count, alloc.bytes, live.count, live.bytes];
        if [*alloc, *live] == [Amount::ZERO; 2] {
            continue;
        }
        let site = description.as_ref().and_then(|site| Some((site, site.stack.as_ref()?)));
        let (Some((site, stack)), Some((uid, _))) = (site, key) else {
            let other = profile.named(sites::OVERFLOW.as_bytes());
            profile.sample(&[other], &[], values);
            continue;
        };
        lacks_names |= !stack.is_final();
        let calls = site.calls(naming);
        let (mut inner, mut frames) =
            (if style.has_whole_stacks { 0 } else { calls.inner() }, Vec::new());
        for frame in &stack.frames {
            let length = frame.calls().count();
            let skipped = inner.min(length);
            inner -= skipped;
            if skipped < length {
                let library = frame.loaded.as_ref().map(|loaded| &loaded.library);
                let place = locations.entry((*uid, library, frame.address, length, skipped));
                frames.push(*place.or_insert_with(|| profile.frame(frame.calls().skip(skipped))));
            }
        }
        if frames.is_empty() {
            frames.push(profile.named(&site.function));
        }
        let (uid, callee) = (uid.to_string(), calls.callee().map(|call| call.short_function()));
        let mut labels = vec![("uid", uid.as_bytes()), ("function", &site.function)];
        labels.extend(callee.as_ref().map(|callee| ("call", callee.as_bytes())));
        profile.sample(&frames, &labels, values);
    }
    if lacks_names {
        profile.comment("some names were too slow to come; pull again");
    }
    let mut bytes = Vec::new();
    profile.write(&mut bytes).map(|()| bytes)
}
