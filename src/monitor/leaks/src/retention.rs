//! The programs whose allocators keep much of what they have freed, which looks like a leak.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use heap::Usage;
use ledgers::Ledger;
use sites::{HeapMeter, Status};

use crate::journal::MAX_KEPT;

const INTERVAL: Duration = Duration::from_secs(2);

/// The sums over a program's processes. The allocator and its arenas are those of the largest.
#[derive(Clone, Copy)]
pub struct Retention {
    pub usage: Usage,
    pub resident: u64,
}

#[derive(Default)]
pub struct Retentions {
    meter: HeapMeter,
    last: Option<Instant>,
    /// By name and user, as each last was.
    pub programs: BTreeMap<(Vec<u8>, u32), Retention>,
}

impl Retentions {
    /// Measures ledgers that have just been read, if that is due.
    pub fn update(&mut self, ledgers: &[&Ledger]) {
        if self.last.is_some_and(|last| last.elapsed() < INTERVAL) {
            return;
        }
        ledgers.iter().for_each(|ledger| self.meter.ask(ledger));
        self.meter.collect();
        let each = ledgers.iter().filter_map(|ledger| {
            let usage = self.meter.of(ledger)?;
            let resident = Status::read(ledger.owner()?, ledger.snapshot(), None)?.resident.total();
            Some(((ledger.image().program.clone(), ledger.uid()), Retention { usage, resident }))
        });
        let mut sums = BTreeMap::<_, Retention>::new();
        for (key, part) in each {
            let add = |sum: &mut Retention| {
                let retained = sum.usage.retained.saturating_add(part.usage.retained);
                let largest =
                    if part.usage.retained > sum.usage.retained { part.usage } else { sum.usage };
                *sum = Retention {
                    usage: Usage { retained, ..largest },
                    resident: sum.resident + part.resident,
                };
            };
            sums.entry(key).and_modify(add).or_insert(part);
        }
        self.last = (!sums.is_empty()).then(Instant::now);
        // The journal has warned of so many programs. Those that still run come back.
        if self.programs.len() > MAX_KEPT {
            self.programs.clear();
        }
        self.programs.append(&mut sums);
    }

    pub fn end(&mut self, ledger: &Ledger) {
        self.meter.end(ledger);
    }
}
