//! Seeded C programs with random graphs of blocks, whose lost blocks are known by construction.
//!
//! They take no care for a leak checker: no stack is wiped, blocks are not initialised, freed blocks
//! are full of pointers, and pointers to freed blocks stay where they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Cmd, Scratch};

/// The pointer slots that each block has.
const SLOTS: usize = 3;

/// How a thread other than the first waits, if it does.
const WAITS: [&str; 7] = [
    "for (;;) poll(0, 0, -1);",
    "for (;;) pause();",
    "for (;;) sleep(1000);",
    "for (;;) sem_wait(&never);",
    "for (char byte;;) (void)!read(silent[0], &byte, 1);",
    "for (pthread_mutex_lock(&lock);;) pthread_cond_wait(&wake, &lock);",
    "for (;;) wait_for_work();",
];
/// The first four run the handlers of `exit`, without which LeakSanitizer does not look.
const ENDS: [&str; 9] = [
    "return 0;",
    "exit(0);",
    "finish(0);",
    "pthread_create(&closer, 0, close_down, 0); pthread_exit(0);",
    "_exit(0);",
    "quick_exit(0);",
    "syscall(SYS_exit_group, 0);",
    "__asm__ volatile(\"syscall\" : : \"a\"(SYS_exit_group), \"D\"(0) : \"memory\");",
    "signal(SIGUSR1, leave); raise(SIGUSR1);",
];

struct Random(u64);

impl Random {
    /// By SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }
}

struct Node {
    line: usize,
    size: usize,
    slots: [Option<usize>; SLOTS],
    is_freed: bool,
}

struct Writer {
    random: Random,
    lines: Vec<String>,
    nodes: Vec<Node>,
    /// By the place in which it lies, each pointer that is a root at the end.
    roots: BTreeMap<String, usize>,
}

impl Writer {
    fn line(&mut self, text: impl Into<String>) {
        self.lines.push(text.into());
    }

    fn size(&mut self) -> usize {
        let most = self.random.pick(&[16, 16, 16, 100, 100, 1000, 20_000, 300_000]);
        8 * SLOTS + self.random.below(most)
    }

    fn allocate(&mut self) -> usize {
        let (id, size) = (self.nodes.len(), self.size());
        let call = match self.random.below(8) {
            0 => format!("calloc(1, {size})"),
            1 => format!("realloc(malloc({}), {size})", self.size()),
            2 => format!("memalign(64, {size})"),
            _ => format!("malloc({size})"),
        };
        self.line(format!("    void *volatile *n{id} = {call};"));
        self.nodes.push(Node {
            line: self.lines.len(),
            size,
            slots: [None; SLOTS],
            is_freed: false,
        });
        id
    }

    fn pointer(&mut self, id: usize) -> String {
        let offset =
            if self.random.below(8) == 0 { self.random.below(self.nodes[id].size) } else { 0 };
        format!("(char *)n{id} + {offset}")
    }

    /// Writes a function that makes and changes some blocks, and returns one. `stays` tells whether
    /// its thread is still there at the end.
    fn job(&mut self, name: &str, thread: usize, stays: bool) -> Option<usize> {
        self.line(format!("APART void *{name}(void *volatile *own) {{"));
        let mut live = Vec::new();
        for _ in 0..4 + self.random.below(30) {
            if live.is_empty() {
                live.push(self.allocate());
            }
            let (one, other, slot) =
                (self.random.pick(&live), self.random.pick(&live), self.random.below(SLOTS));
            match self.random.below(16) {
                0..5 => live.push(self.allocate()),
                5..10 => {
                    let pointer = self.pointer(other);
                    self.line(format!("    n{one}[{slot}] = {pointer};"));
                    self.nodes[one].slots[slot] = Some(other);
                }
                10 => {
                    self.line(format!("    n{one}[{slot}] = 0;"));
                    self.nodes[one].slots[slot] = None;
                }
                11 => {
                    self.line(format!("    free((void *)n{one});"));
                    self.nodes[one].is_freed = true;
                    live.retain(|&id| id != one);
                }
                12 => {
                    let (count, size) = (self.random.pick(&[1, 3, 12]), self.size());
                    self.line(format!("    churn((void *)n{one}, {count}, {size});"));
                }
                _ => {
                    let index = SLOTS * thread + slot;
                    let (place, lasts) = match self.random.below(4) {
                        0 => (format!("global[{index}]"), true),
                        1 => (format!("mapped[{index}]"), true),
                        2 => (format!("own[{slot}]"), stays),
                        _ => (format!("local[{slot}]"), stays || thread == 0),
                    };
                    let pointer = self.pointer(one);
                    self.line(format!("    {place} = {pointer};"));
                    self.roots.extend(lasts.then(|| (format!("{thread} {place}"), one)));
                }
            }
        }
        self.line(
            live.last().map_or("    return 0;".into(), |id| format!("    return (void *)n{id};")),
        );
        self.line("}");
        live.pop()
    }

    /// Writes some jobs, and gives the calls of all but the last, the call of that, and its result.
    fn jobs(&mut self, thread: usize, stays: bool) -> (String, String, Option<usize>) {
        let names: Vec<_> =
            (0..1 + self.random.below(3)).map(|number| format!("job_{thread}_{number}")).collect();
        let results: Vec<_> = names.iter().map(|name| self.job(name, thread, stays)).collect();
        let (last, others) = names.split_last().unwrap();
        let calls = others.iter().map(|name| format!("{name}(own); ")).collect();
        (calls, format!("{last}(own)"), results[others.len()])
    }

    /// Writes a thread's function, and gives the statements that run it.
    fn thread(&mut self, thread: usize) -> String {
        let (fate, wait) = (self.random.below(7), self.random.pick(&WAITS));
        let (calls, last, result) = self.jobs(thread, fate > 2);
        let rest = match fate {
            0..=2 => format!("ids[{thread}] = gettid(); return {last};"),
            _ => format!("{last}; ids[{thread}] = gettid(); {wait}"),
        };
        self.line(format!("static void *work_{thread}(void *unused) {{ void *volatile own[{SLOTS}] = {{0}}; {calls}{rest} }}"));
        self.roots.extend(result.filter(|_| fate == 0).map(|id| (format!("result {thread}"), id)));
        let then = match fate {
            0 => format!("settle({thread}, 0);"),
            1 => format!("pthread_join(threads[{thread}], 0);"),
            2 => format!("pthread_detach(threads[{thread}]); settle({thread}, 0);"),
            _ => format!("settle({thread}, 'S');"),
        };
        format!("pthread_create(&threads[{thread}], 0, work_{thread}, 0); {then}")
    }

    fn lost(&self) -> BTreeMap<usize, usize> {
        let (mut reached, mut pending) =
            (BTreeSet::new(), Vec::from_iter(self.roots.values().copied()));
        while let Some(id) = pending.pop() {
            if !self.nodes[id].is_freed && reached.insert(id) {
                pending.extend(self.nodes[id].slots.iter().flatten());
            }
        }
        let lost = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(id, node)| !node.is_freed && !reached.contains(id));
        lost.map(|(_, node)| (node.line, node.size)).collect()
    }
}

pub struct Graph {
    pub seed: u64,
    source: String,
    /// The compiler and its flags.
    compiler: Vec<&'static str>,
    /// By the line that acquires it, the size of each lost block.
    pub lost: BTreeMap<usize, usize>,
    /// Whether it ends through `exit`.
    pub runs_handlers: bool,
}

impl Graph {
    pub fn new(seed: u64) -> Self {
        let lines = vec!["#include \"graphs.h\"".into()];
        let mut writer =
            Writer { random: Random(seed), lines, nodes: Vec::new(), roots: BTreeMap::new() };
        let end = writer.random.pick(&[0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 8]);
        let threads: Vec<_> =
            (1..=writer.random.below(5)).map(|thread| writer.thread(thread)).collect();
        // The frame of `main` is gone once that returns, or its thread ends.
        let (calls, last, _) = writer.jobs(0, end != 0 && end != 3);
        let jobs = format!("{calls}{last};");
        let [first, second] = if writer.random.below(2) == 0 {
            [jobs, threads.join(" ")]
        } else {
            [threads.join(" "), jobs]
        };
        writer.line(format!("int main(void) {{ void *volatile own[{SLOTS}] = {{0}}; begin(); {first} {second} {} }}\n", ENDS[end]));
        let choices: [&[_]; 4] = [
            &["gcc", "gcc", "clang"],
            &["-O0", "-O2"],
            &["-pie", "-pie", "-no-pie"],
            &["-Wl,-z,now", "-Wl,-z,lazy"],
        ];
        let compiler = choices.iter().map(|all| writer.random.pick(all)).collect();
        Self {
            seed,
            source: writer.lines.join("\n"),
            compiler,
            lost: writer.lost(),
            runs_handlers: end < 4,
        }
    }

    /// Builds it as `name`, with more flags.
    pub fn build(&self, scratch: &Scratch, name: &str, flags: &[&str]) -> Cmd {
        let (source, headers) =
            (scratch.write("graph.c", &self.source), crate::source("qa/programs/check"));
        let compiler = scratch.command(self.compiler[0]).args(&self.compiler[1..]);
        let compiler = compiler.args([
            "-gdwarf-4",
            "-w",
            "-fno-builtin",
            "-fno-optimize-sibling-calls",
            "-pthread",
            "-D_GNU_SOURCE",
            "-o",
            name,
            "-I",
        ]);
        compiler.arg(headers).arg(source).args(flags).succeed();
        scratch.command(scratch.path(name))
    }

    /// What `rtrace check` gets wrong of a build, if anything. A site in another file has line 0.
    pub fn mistakes(&self, scratch: &Scratch, program: &Cmd) -> Option<String> {
        let report = scratch.report(&["check"], Some(program));
        let found = report.json["sites"].as_array().unwrap().iter().map(|site| {
            let line = site["name"]
                .as_str()
                .unwrap()
                .split_once(" graph.c:")
                .map_or(0, |it| it.1.parse().unwrap());
            (line, site["metrics"]["lost.requested"].as_u64().unwrap() as usize)
        });
        let (found, lost) = (BTreeSet::from_iter(found), BTreeSet::from_iter(self.lost.clone()));
        let status = Some(if lost.is_empty() { 0 } else { crate::LEAKS });
        (found != lost || report.output.status.code() != status || report.json["complete"] != true)
            .then(|| {
                let [missed, blamed] =
                    [lost.difference(&found), found.difference(&lost)].map(Vec::from_iter);
                format!(
                    "seed {}, {:?}: missed {missed:?}, blamed {blamed:?}; {}",
                    self.seed, self.compiler, report.json["unchecked"]
                )
            })
    }
}
