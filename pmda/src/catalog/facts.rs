//! The metrics that are not figures of a resource.

use ledgers::Fault;
use pcp::{Semantics, Type, Units};
use resource::Resource;

use super::Fact::{Absent, Number, Signed, Text};
use super::Source::{Control, EachProgram, Heap, Host, Kernel, Ledger, Profile, Survey, Together};
use super::{Asks, Entry, Measure, NUMBER, Scope, Setting, TEXT};
use crate::model::Process;
use crate::model::Topic::{Children, Descriptors, Limits, Watches};
use crate::profile::{Aspect, Part};

const COUNTER: Measure = Measure(Type::U64, Semantics::COUNTER, Units::COUNT);
const TIME: Measure = Measure(Type::U64, Semantics::COUNTER, Units::MICROSECONDS);
const GAUGE: Measure = Measure(Type::U32, Semantics::INSTANT, Units::COUNT);
const BYTES: Measure = Measure(Type::U64, Semantics::INSTANT, Units::BYTES);
const DIFFERENCE: Measure = Measure(Type::I64, Semantics::INSTANT, Units::COUNT);
const FIXED_TEXT: Measure = Measure(Type::STRING, Semantics::DISCRETE, Units::NONE);

/// The group of the facts in a scope whose other groups are resources.
pub const BESIDE_RESOURCES: u8 = 255;

macro_rules! facts {
    ($($scope:ident $group:tt {
        $($item:literal $name:literal $measure:ident $source:expr, $brief:literal $full:literal;)*
    })*) => {
        vec![$($(Entry {
            scope: Scope::$scope,
            group: $group,
            item: $item,
            name: $name.to_owned(),
            measure: $measure,
            source: $source,
            brief: $brief.to_owned(),
            full: $full.to_owned(),
        },)*)*]
    };
}

fn list(names: impl Iterator<Item = &'static str>) -> super::Fact {
    Text(names.collect::<Vec<_>>().join(","))
}

/// A limit has the instances of its resource, so that one can be divided by the other.
fn limit(process: &Process, resource: Resource, most: Option<u64>) -> super::Fact {
    process.snapshot.counts(resource).and(most).map_or(Absent, Number)
}

fn resident(processes: &[&Process], part: fn(&::sites::Resident) -> u64) -> super::Fact {
    let statuses = processes.iter().filter_map(|process| process.status.as_ref());
    Number(statuses.map(|status| part(&status.resident)).sum())
}

fn retained(processes: &[&Process]) -> super::Fact {
    Number(processes.iter().filter_map(|process| process.usage).map(|usage| usage.retained).sum())
}

fn part(process: &Process, part: fn(&::sites::Resident) -> u64) -> super::Fact {
    process.status.map_or(Absent, |status| Number(part(&status.resident)))
}

fn fullest(processes: &[&Process]) -> super::Fact {
    Number(processes.iter().filter_map(|it| it.descriptor_limit_used()).max().unwrap_or(0))
}

pub fn all() -> Vec<Entry> {
    facts! {
        Program BESIDE_RESOURCES {
            0 "processes" GAUGE EachProgram(|sums| Number(sums.processes)),
                "running processes of each program"
                "Zero for a program whose processes have all ended.";
            1 "starts" COUNTER EachProgram(|sums| Number(sums.starts)),
                "times that each program began in a process"
                "Each fork and each exec is one start, however short its life.";
            2 "missed.launches" COUNTER EachProgram(|sums| Number(sums.untraced_launches)),
                "programs that the ended processes of each program started without the agent"
                "A process's rtrace.process.missed.launches is added when it ends or execs. So \
                 this counts a daemon that replaces itself and loses the agent.";
            4 "killed" COUNTER EachProgram(|sums| Number(sums.killed)),
                "processes of each program that ended with no exit"
                "A signal ended them, or an exit that bypassed libc, as Go's does. Most such ends \
                 are harmless, and rtrace.kill has those that are not. rtrace stat --dead lists \
                 their ledgers. An agent of ledger layout 1 cannot tell.";
        }
        Program BESIDE_RESOURCES {
            16 "resident.bytes" BYTES Together(Asks::Status, |all| resident(all, |it| it.total())),
                "resident memory of each program"
                "The sum of rtrace.process.resident.bytes. A page that processes share counts in each.";
            17 "resident.heap.bytes" BYTES Together(Asks::Heaps, |all| resident(all, |it| it.heap)),
                "resident memory of each program that is live heap"
                "The sum of rtrace.process.resident.heap.bytes.";
            18 "resident.other_anon.bytes" BYTES Together(Asks::Heaps, |all| resident(all, |it| it.other_anon)),
                "anonymous resident memory of each program that is not live heap"
                "The sum of rtrace.process.resident.other_anon.bytes.";
            19 "limit_used.fd" NUMBER Together(Asks::Topic(Descriptors), fullest),
                "percent of its limit on descriptors that the fullest process of each program uses"
                "The highest rtrace.process.limit_used.fd, or 0 if no process runs.";
            20 "resident.retained.bytes" BYTES Together(Asks::Heaps, retained),
                "resident memory of each program that it has freed and its allocator keeps"
                "The sum of rtrace.process.resident.retained.bytes.";
        }
        Total BESIDE_RESOURCES {
            16 "resident.bytes" BYTES Together(Asks::Status, |all| resident(all, |it| it.total())),
                "resident memory of all traced processes"
                "The sum of rtrace.process.resident.bytes. A page that processes share counts in each.";
            17 "resident.heap.bytes" BYTES Together(Asks::Heaps, |all| resident(all, |it| it.heap)),
                "resident memory of all traced processes that is live heap"
                "The sum of rtrace.process.resident.heap.bytes.";
            18 "resident.other_anon.bytes" BYTES Together(Asks::Heaps, |all| resident(all, |it| it.other_anon)),
                "anonymous resident memory of all traced processes that is not live heap"
                "The sum of rtrace.process.resident.other_anon.bytes.";
            20 "resident.retained.bytes" BYTES Together(Asks::Heaps, retained),
                "resident memory of all traced processes that they have freed and their allocators keep"
                "The sum of rtrace.process.resident.retained.bytes.";
        }
        Total BESIDE_RESOURCES {
            2 "killed" COUNTER Host(|model| Number(model.total().killed)),
                "traced processes that ended with no exit"
                "The sum of rtrace.program.killed.";
            0 "processes" GAUGE Host(|model| Number(model.total().processes)),
                "running traced processes"
                "Includes those that have no instance of their own.";
            1 "starts" COUNTER Host(|model| Number(model.total().starts)),
                "times that a traced program began in a process"
                "Each fork and each exec is one start, however short its life.";
        }
        ProcessFacts 0 {
            0 "command" TEXT Ledger(|process| Text(process.command.clone())),
                "command of each process"
                "The base name of the file that it executed, as in its instance's name.";
            1 "program" TEXT Ledger(|process| Text(process.program.clone())),
                "program name of each process"
                "The name that it counts under: that of rtrace run --name, or else the command.";
            2 "uid" NUMBER Kernel(|status, _| Number(status.uid.into())),
                "effective user id of each process"
                "What the kernel says now, so it follows a daemon that drops root.";
            3 "user" TEXT Kernel(|status, users| Text(users.name(status.uid))),
                "effective user of each process"
                "The name in /etc/passwd, or else the number. No name service is asked, since \
                 one can stall.";
            4 "level" TEXT Ledger(|process| Text(process.snapshot.level.name().to_owned())),
                "how much the agent of each process keeps"
                "One of count, sample and trace.";
            5 "modules" TEXT Ledger(|process| list(process.snapshot.modules.iter().map(|module| module.name()))),
                "modules that count in each process"
                "Separated by commas. The process has values for their resources only.";
            6 "threads" GAUGE Kernel(|status, _| Number(status.threads)),
                "threads of each process"
                "What the kernel says now. The agent starts none.";
            7 "execs" COUNTER Ledger(|process| Number(process.execs)),
                "times that each process replaced one traced program with another"
                "Counts those that the PMDA saw. At each, the process keeps its instance's id, \
                 takes the new command's name, and its other figures start afresh.";
            8 "resident.bytes" BYTES Kernel(|status, _| Number(status.resident.total())),
                "resident memory of each process"
                "VmRSS: its anonymous, file and shared pages that are in RAM.";
            9 "gaps" TEXT Ledger(|process| list(process.snapshot.gaps.iter().map(|gap| gap.name()))),
                "reasons why the figures of each process are incomplete"
                "Separated by commas, and empty when they are complete. rtrace stat -p PID \
                 explains each.";
            10 "missed.events" COUNTER Ledger(|process| Number(process.snapshot.missed)),
                "events that the agent of each process could not count"
                "It had no memory for a table, or found the table busy.";
            11 "missed.children" COUNTER Ledger(|process| Number(process.snapshot.uncounted_children)),
                "forked children of each process that are not counted"
                "They could not make a ledger.";
            12 "missed.launches" COUNTER Ledger(|process| Number(process.snapshot.untraced_launches)),
                "programs that each process started without the agent"
                "As far as its agent could tell.";
            13 "resident.heap.bytes" BYTES Heap(|process| part(process, |it| it.heap)),
                "resident memory of each process that is live heap"
                "rtrace.memory.live.bytes, less what was never touched or is in swap, as the \
                 pages of the sampled blocks tell.";
            14 "resident.other_anon.bytes" BYTES Heap(|process| part(process, |it| it.other_anon)),
                "anonymous resident memory of each process that is not live heap"
                "rtrace.process.resident.retained.bytes, and stacks, variables and private mappings.";
            15 "resident.file.bytes" BYTES Kernel(|status, _| Number(status.resident.file)),
                "resident pages of files in each process"
                "RssFile: code, and mapped files.";
            16 "resident.shared.bytes" BYTES Kernel(|status, _| Number(status.resident.shared)),
                "resident shared memory of each process"
                "RssShmem, which includes its ledger.";
            17 "untracked.fd" DIFFERENCE Survey(Descriptors, |process| process.kernel.untracked_descriptors.map_or(Absent, Signed)),
                "descriptors of each process that its agent has not seen"
                "Those that the kernel lists, less rtrace.file.fd.live.count: the work of calls \
                 that bypass libc. A busy process can be off by a few for a moment. Before \
                 Linux 6.2, a value that is slow to find comes at a later fetch.";
            18 "limit.fd" GAUGE Ledger(|process| process.descriptor_limit().map_or(Absent, Number)),
                "most descriptors that each process may have"
                "Its soft RLIMIT_NOFILE now. It has the instances of rtrace.file.fd.live.count, \
                 so that one can be divided by the other.";
            19 "overflow.sites" COUNTER Ledger(|process| Number(process.snapshot.site_overflows)),
                "times that the table of call sites of each process was full"
                "Every site held something, so a new one went unnamed. The process's totals are \
                 exact all the same. An agent of ledger layout 1 gives 1 once its table is full.";
            20 "overflow.libraries" COUNTER Ledger(|process| Number(process.snapshot.library_overflows)),
                "times that the table of libraries of each process was full"
                "Every library or Python function was still needed, so frames in a new one went unnamed. An agent of \
                 ledger layout 1 gives 1 once its table is full.";
            21 "children" GAUGE Survey(Children, |process| process.kernel.children.map_or(Absent, |it| Number(it.count))),
                "child processes of each process"
                "Those that the kernel lists, zombies included. A value that is slow to find \
                 comes at a later fetch.";
            22 "zombies" GAUGE Survey(Children, |process| process.kernel.children.map_or(Absent, |it| Number(it.zombies))),
                "children of each process that have ended and are not reaped"
                "Each keeps its pid until the process waits for it. A value that is slow to find \
                 comes at a later fetch.";
            23 "watches" GAUGE Survey(Watches, |process| process.kernel.watches.map_or(Absent, Number)),
                "inotify watches of each process"
                "Those that the kernel lists for its descriptors, with copies of a descriptor \
                 taken once. A value that is slow to find comes at a later fetch.";
            24 "untracked.thread" DIFFERENCE Kernel(|status, _| status.untracked_threads.map_or(Absent, Signed)),
                "threads of each process that its agent has not seen"
                "rtrace.process.threads, less the first thread and rtrace.thread.live.count. A \
                 raw clone and libc's own threads raise it. It is negative for threads that have \
                 ended and are not joined, which the kernel does not list.";
            25 "untracked.child" DIFFERENCE Survey(Children, |process| process.kernel.untracked_children.map_or(Absent, Signed)),
                "children of each process that its agent has not seen"
                "rtrace.process.children, less rtrace.child.live.count. A raw clone, the shell of \
                 system(), an adopted orphan and a child from before an exec raise it. A busy \
                 process can be off by a few for a moment.";
            26 "untracked.inotify" DIFFERENCE Survey(Watches, |process| process.kernel.untracked_watches.map_or(Absent, Signed)),
                "inotify watches of each process that its agent has not seen"
                "rtrace.process.watches, less rtrace.inotify.live.count. It is negative for \
                 watches that the kernel has dropped, as when their file went, until the agent \
                 learns of that.";
            27 "limit.thread" GAUGE Survey(Limits, |process| limit(process, Resource::THREAD, process.kernel.limits.threads)),
                "most threads that each process may have"
                "The least of the limits in rtrace.process.limit.child and half of \
                 vm.max_map_count, since a thread keeps two mappings until it is joined. It has \
                 the instances of rtrace.thread.live.count.";
            28 "limit.child" GAUGE Survey(Limits, |process| limit(process, Resource::CHILD, process.kernel.limits.children)),
                "most children that each process may have"
                "The least of its soft RLIMIT_NPROC, which does not bind root, pids.max of its \
                 cgroup and those above, kernel.threads-max and kernel.pid_max. Other processes \
                 and threads use up the same limits. It has the instances of \
                 rtrace.child.live.count.";
            29 "limit.inotify" GAUGE Survey(Limits, |process| limit(process, Resource::WATCH, process.kernel.limits.watches)),
                "most inotify watches that each process may have"
                "fs.inotify.max_user_watches, which all processes of its user share. It has the \
                 instances of rtrace.inotify.live.count.";
            30 "descriptors" GAUGE Survey(Descriptors, |process| process.kernel.descriptors.map_or(Absent, Number)),
                "open descriptors of each process"
                "Those that the kernel lists, whether or not they came through libc. Before Linux \
                 6.2, a value that is slow to find comes at a later fetch.";
            31 "limit_used.fd" NUMBER Survey(Descriptors, |process| process.descriptor_limit_used().map_or(Absent, Number)),
                "percent of its limit on descriptors that each process uses"
                "rtrace.process.descriptors over its soft RLIMIT_NOFILE, rounded up. The agent's \
                 count stands in until the kernel has answered.";
            32 "resident.retained.bytes" BYTES Heap(|process| process.usage.map_or(Absent, |it| Number(it.retained))),
                "resident memory of each process that it has freed and its allocator keeps"
                "The part of rtrace.process.resident.other_anon.bytes that lies in the allocator's \
                 mappings. It is no leak, and rtrace stat -p PID gives the remedy. A value that is \
                 slow to find comes at a later fetch.";
            33 "attached" NUMBER Ledger(|process| Number(process.snapshot.is_attached.into())),
                "whether the agent came to each process when it was running"
                "1 after rtrace attach, and in the children that the process then forks. Their \
                 rtrace.memory.live is an estimate of what was held then, plus the exact change \
                 since, and their sites hold only what was acquired since.";
        }
        Control 0 {
            0 "level" TEXT Control(Setting::Level),
                "level of each process, which pmstore can change"
                "Store count or sample. Only the process's user or root may, over pmcd's unix \
                 socket. It reads trace while a recorder is attached.";
            1 "sample_bytes" BYTES Control(Setting::SampleBytes),
                "mean bytes between samples in each process, which pmstore can change"
                "The mean now in force. It adapts to the process, from 4 KiB to 512 KiB, until a \
                 store fixes it at 1 byte to 64 MiB. A smaller mean finds a small leak sooner and \
                 costs more. Only the process's user or root may store, over pmcd's unix socket.";
        }
        Profile 0 {
            0 "ticks" COUNTER Profile(Aspect::Ticks(Part::Modules)),
                "CPU ticks in each module of code"
                "For the whole host, idle time included, and renewed every two seconds. Its rate \
                 over rtrace.profile.frequency is the processors that the module keeps busy. \
                 There are no values until root stores a frequency.";
            1 "function.ticks" COUNTER Profile(Aspect::Ticks(Part::Functions)),
                "CPU ticks in each of the busiest functions"
                "As rtrace.profile.ticks.";
            2 "frequency" NUMBER Profile(Aspect::Frequency),
                "samples a second on each processor, which pmstore can change"
                "0, the default, is off, and 199 costs little. Each store starts the ticks afresh. \
                 Only root may store, over pmcd's unix socket.";
            3 "lost" COUNTER Profile(Aspect::Lost),
                "samples for which the kernel's buffers had no room"
                "A lower frequency helps.";
            4 "warnings" TEXT Profile(Aspect::Warnings),
                "what the profile lacks, or why it has stopped"
                "One to a line, and empty when it is complete or was not asked for.";
        }
        Pmda 0 {
            0 "version" FIXED_TEXT Host(|_| Text(env!("CARGO_PKG_VERSION").to_owned())),
                "version of pmdartrace"
                "Agents may be of other versions.";
            1 "directory" FIXED_TEXT Host(|model| Text(model.directory().display().to_string())),
                "directory in which the PMDA looks for ledgers"
                "A traced process is seen only if this is its RTRACE_DIR.";
            2 "watching" NUMBER Host(|model| Number(model.is_watching().into())),
                "1 if the ledger directory can be read, or else 0"
                "The PMDA keeps trying, and its log has the cause.";
            3 "unidentified" GAUGE Host(|model| Number(model.unidentified())),
                "live ledgers that have no process instance"
                "The kernel names no owner in the PMDA's pid namespace, or the owner has a newer \
                 ledger. They still count in the sums.";
            4 "overflows" COUNTER Host(|model| Number(model.overflows())),
                "times that a table of instances had no room"
                "Every entry had a running process. A process was then summed under the program \
                 %other, or a custom resource was left out of a sum.";
            5 "refresh.count" COUNTER Host(|model| Number(model.refreshes().0)),
                "times that the PMDA read every ledger"
                "It does so for each fetch of their figures, beside its background reading of sites.";
            6 "refresh.time" TIME Host(|model| Number(model.refreshes().1.as_micros() as u64)),
                "time that the PMDA spent reading every ledger"
                "Elapsed time. Divide by refresh.count for the cost of one fetch.";
        }
        Pmda 1 {
            0 "rejected.not_a_file" COUNTER Host(|model| Number(model.rejected(Fault::NotAFile))),
                "ledgers set aside for not being plain files"
                "FIFOs, symbolic links, directories and files with several names.";
            1 "rejected.garbage" COUNTER Host(|model| Number(model.rejected(Fault::Garbage))),
                "ledgers set aside for their content"
                "They have the wrong magic number, or values that no agent writes.";
            2 "rejected.truncated" COUNTER Host(|model| Number(model.rejected(Fault::Truncated))),
                "ledgers set aside for being too short"
                "What was read before the truncation stays in the sums.";
            3 "rejected.oversized" COUNTER Host(|model| Number(model.rejected(Fault::Oversized))),
                "ledgers set aside for being too large"
                "No agent makes a file of their size.";
            4 "rejected.version" COUNTER Host(|model| Number(model.rejected(Fault::Version))),
                "ledgers set aside for an unknown layout version"
                "Their agent is newer than the PMDA. Upgrade the PMDA to see them.";
            5 "rejected.impostor" COUNTER Host(|model| Number(model.rejected(Fault::Impostor))),
                "ledgers set aside for posing as another user's process"
                "Their lock names a process that cannot have made them.";
            6 "rejected.unreadable" COUNTER Host(|model| Number(model.rejected(Fault::Unreadable))),
                "ledgers that the PMDA could not open"
                "A PMDA that does not run as root reads the ledgers of its own user only.";
        }
    }
}
