//! Which limit a leak will meet first, and when.

use processes::{HostPid, Limit, Room};
use resource::Resource;
use text::{count, size};

use crate::{Deadline, Pair};

/// The limits that a resource uses up.
fn limits_of(resource: Resource) -> &'static [Limit] {
    use Limit::{AddressSpace, CgroupMemory, Descriptors, HostMemory, Mappings, Tasks, Watches};
    match resource {
        Resource::MEMORY | Resource::GOBJECT | Resource::PYTHON => {
            &[HostMemory, CgroupMemory, AddressSpace]
        }
        Resource::FD | Resource::STREAM | Resource::SHM_FD => &[Descriptors],
        Resource::MAPPING_ANON | Resource::MAPPING_SHM | Resource::ATTACHMENT => {
            &[HostMemory, CgroupMemory, AddressSpace, Mappings]
        }
        Resource::MAPPING_FILE => &[AddressSpace, Mappings],
        Resource::SEGMENT => &[HostMemory, CgroupMemory],
        Resource::THREAD => &[Tasks, Mappings, AddressSpace],
        Resource::CHILD => &[Tasks],
        Resource::WATCH => &[Watches],
        _ => &[],
    }
}

fn words(limit: Limit, most: u64) -> String {
    match limit {
        Limit::HostMemory => format!("the end of the host's {} of memory", size(most)),
        Limit::CgroupMemory => format!("its cgroup's limit of {} of memory", size(most)),
        Limit::AddressSpace => format!("its limit of {} of address space", size(most)),
        Limit::Descriptors => format!("its limit of {} descriptors", count(most)),
        Limit::Mappings => format!("the limit of {} mappings", count(most)),
        Limit::Tasks => format!("its limit of {} threads and processes", count(most)),
        Limit::Watches => format!("its user's limit of {} watches", count(most)),
    }
}

/// One process of a program that leaks.
pub struct Part {
    pub pid: HostPid,
    pub live: Pair,
    pub growth: Pair,
}

/// How many processes, or groups of them, are held against a limit.
const MAX_ASKED: usize = 8;

/// For each control group of `parts`, its first and the growth of them all.
fn by_group(parts: &[Part]) -> Vec<(&Part, Pair)> {
    let mut groups = Vec::<(_, (_, Pair))>::new();
    for part in parts {
        let name = part.pid.control_groups();
        match groups.iter_mut().find(|group| group.0 == name) {
            Some((_, (_, growth))) => *growth = *growth + part.growth,
            None => groups.push((name, (part, part.growth))),
        }
    }
    groups.into_iter().map(|group| group.1).collect()
}

/// `parts` begin with those that grow fastest, and `growth` is that of the whole program. This can
/// hang.
pub fn nearest(resource: Resource, parts: &[Part], growth: Pair) -> Option<Deadline> {
    let is_thread = resource == Resource::THREAD;
    let each = limits_of(resource).iter().flat_map(|&limit| {
        let users = match limit {
            Limit::HostMemory | Limit::Watches => {
                Vec::from_iter(parts.first().map(|it| (it, growth)))
            }
            Limit::CgroupMemory | Limit::Tasks => by_group(parts),
            _ => parts.iter().map(|part| (part, part.growth)).collect(),
        };
        users.into_iter().take(MAX_ASKED).filter_map(move |(part, growth)| {
            let rate = match limit {
                Limit::HostMemory | Limit::CgroupMemory | Limit::AddressSpace => growth.bytes,
                // Its stack and the guard below that.
                Limit::Mappings if is_thread => 2.0 * growth.count,
                // Threads that have ended and are not joined are no tasks.
                Limit::Tasks if is_thread => {
                    growth.count * (part.pid.status()?.threads as f64 / part.live.count).min(1.0)
                }
                _ => growth.count,
            };
            let Room { most, left } = part.pid.room(limit).filter(|_| rate > 0.0)?;
            Some(Deadline { limit: words(limit, most), seconds: left as f64 / rate })
        })
    });
    each.min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}
