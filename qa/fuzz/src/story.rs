//! Well-formed traces of senseless things.

use ledger::layout::FrameKind;
use resource::{Amount, Arg, Counts, Function, Gaps, Modules, Resource, Rule, Shape};
use trace::*;

use crate::Script;

/// Makes a story that has every kind of step.
pub fn seed(salt: u8) -> Vec<u8> {
    (0..400_u32).map(|at| ((at + u32::from(salt)).pow(3) / 7 % 131) as u8).collect()
}

/// The trace that a script describes.
pub fn write(mut script: Script, is_snapshot: bool) -> Vec<u8> {
    let header = Header { started: script.number(), time_step: script.number() as u32 };
    let mut writer = Writer::new(Vec::new(), header).unwrap();
    let image = writer.start(0, Start { modules: Modules::DEFAULT, ..Start::default() });
    let stacks = vec![StackId::NONE, StackId::TRUNCATED];
    let mut story = Story { script, writer, images: vec![image], image, stacks, time: 0 };
    while let Some(step) = story.script.step() {
        match step % 16 {
            0 => story.time = story.script.number(),
            1 => story.image = story.script.pick(&story.images),
            2 => story.start(),
            3 | 4 => story.stack(),
            5 | 6 => story.note(),
            7 => story.page_map(),
            _ if is_snapshot => story.moment(),
            _ => story.event(),
        }
    }
    story.writer.finish().unwrap().0
}

struct Story<'a> {
    script: Script<'a>,
    writer: Writer<Vec<u8>>,
    images: Vec<ImageId>,
    image: ImageId,
    stacks: Vec<StackId>,
    time: u64,
}

fn resource(script: &mut Script) -> Resource {
    Resource::from_number(script.byte() % 64).unwrap_or(Resource::MEMORY)
}

impl Story<'_> {
    fn start(&mut self) {
        let script = &mut self.script;
        let held = Amount { count: script.number(), bytes: script.number() };
        let start = Start {
            pid: script.number() as u32,
            ppid: script.number() as u32,
            name: script.text().into(),
            command: script.text().into(),
            origin: script.pick(&[Origin::Exec, Origin::Attach, Origin::Fork(Some(self.image))]),
            modules: Modules(script.number()),
            inherited: vec![(resource(script), held)],
            resources: script.pick(&[None, Some(Resource::BUILT_IN)]),
            is_attached: false,
        };
        self.image = self.writer.start(self.time, start);
        self.images.push(self.image);
    }

    fn stack(&mut self) {
        let Self { script, writer, .. } = self;
        let library = script.flag().then(|| {
            let library = writer.library(&Library { path: script.text().into(), build_id: vec![] });
            let (start, end, bias) = (script.number(), script.number(), script.number());
            writer.note(self.image, self.time, &Note::Load(Load { library, start, end, bias }));
            library
        });
        let kind = script.pick(&[FrameKind::Native, FrameKind::Python, FrameKind::Jit]);
        let frame = writer.frame(Frame { kind, library, address: script.number() });
        let names = (0..script.byte() % 3).map(|_| Location {
            function: script.text().into(),
            file: script.text().into(),
            line: script.number() as u32,
        });
        writer.name(frame, names.collect());
        self.stacks.push(writer.stack(script.pick(&self.stacks), frame));
    }

    fn note(&mut self) {
        let script = &mut self.script;
        let note = match script.byte() % 12 {
            0 => Note::Resource(Custom {
                resource: resource(script),
                name: script.text().into(),
                description: Vec::new(),
                shape: Shape {
                    rule: script.pick(&[Rule::Plain, Rule::Counted, Rule::Range, Rule::Flow]),
                    sized: script.flag(),
                },
            }),
            1 => Note::Function(Function(script.number() as u16), script.text().into()),
            2 => Note::Context(script.byte() % 32, script.text().into()),
            3 => Note::Gaps(Gaps(script.number())),
            4 => Note::Lost(script.number()),
            5 => Note::Resident(script.number()),
            6 => Note::End(script.pick(&[End::Exit(0), End::Signal(99), End::Exec, End::Detach])),
            7 => Note::Verdicts(vec![Run {
                first: script.number(),
                length: script.number(),
                verdict: script.pick(&[Verdict::Reachable, Verdict::Direct, Verdict::Indirect]),
            }]),
            8 => Note::Unload(script.number()),
            9 => Note::Links(vec![Link { from: script.number(), to: script.number() }]),
            10 => Note::Suppressions(script.text().into()),
            _ => Note::Scan(Scan {
                obstacle: script.pick(&[None, Some(Obstacle::Threads)]),
                nanoseconds: script.number(),
            }),
        };
        self.writer.note(self.image, self.time, &note);
    }

    /// Makes the file a snapshot.
    fn moment(&mut self) {
        let script = &mut self.script;
        let resource = resource(script);
        let [alloc, free, live] =
            [(); 3].map(|()| Amount { count: script.number(), bytes: script.number() });
        let moment = Moment {
            age: script.number(),
            sample_bytes: script.number(),
            overflows: script.number(),
            death: script.flag().then(|| script.number()),
            totals: vec![(resource, Counts { alloc, free, ..Counts::default() })],
        };
        let (function, stack) = (Function(script.number() as u16), script.pick(&self.stacks));
        let example = vec![(script.text().into(), script.text().into())];
        let site = SiteTotals { resource, function, stack, live, alloc, example };
        for note in [Note::Moment(moment), Note::Site(site)] {
            self.writer.note(self.image, self.time, &note);
        }
    }

    fn page_map(&mut self) {
        let script = &mut self.script;
        if script.flag() {
            self.writer.note(self.image, self.time, &Note::Heap(script.number()..script.number()));
        }
        let map = PageMap {
            page_size: script.pick(&[4096, 1, 1 << 30]),
            has_contents: script.flag(),
            has_kernel_flags: script.flag(),
        };
        let areas = (0..script.byte() % 3).map(|_| {
            let (one, other) = (script.number(), script.number());
            let name = script.pick(&["", "[heap]", "/lib/a.so"]);
            let runs = (0..script.byte() % 4).map(|_| {
                let (bits, kernel_flags) = (script.byte(), script.number());
                (script.number(), Page { bits, kernel_flags, map_count: script.number() })
            });
            let line = format!("0-0 rw-p 0 0:0 0 {name}").into();
            Area { start: one.min(other), end: one.max(other), line, runs: runs.collect() }
        });
        self.writer.page_map(self.image, self.time, map, &areas.collect::<Vec<_>>());
    }

    fn event(&mut self) {
        let script = &mut self.script;
        let (number, splits) = (script.number(), script.flag());
        let (acquire, trim) =
            (Kind::Acquire { requested: number }, Kind::Trim { address: number, splits });
        let others = [Kind::Ref, Kind::Unref, Kind::Describe, Kind::Fail { errno: number as i32 }];
        let kind = script.pick(&[[acquire, acquire, Kind::Release, trim], others].concat());
        let arg = (script.byte() % 4 == 3).then(|| Arg::text("path", script.text()));
        let event =
            Event::new(self.image, resource(script), kind, script.number(), script.number());
        self.writer.event(&Event {
            thread: u32::from(script.byte() % 2),
            time: self.time,
            function: Function(script.number() as u16),
            context: script.number() as u32,
            stack: script.pick(&self.stacks),
            args: arg.as_slice(),
            ..event
        });
    }
}
