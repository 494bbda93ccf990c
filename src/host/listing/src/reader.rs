//! Copying what describes a site out of its ledger, so that it outlives the process.

use std::collections::HashMap;
use std::sync::Arc;

use ledger::layout;
use ledgers::{Example, Ledger, Site};
use resource::{Function, Resource, Shape};
use symbolizer::{Frame, Loaded, Stack};
use symbols::{FrameKind, Location, perf_map};

/// All of a site but its figures.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its resource's name in the table, or `custom.NAME`.
    pub resource: String,
    /// Which figures it has.
    pub shape: Shape,
    /// The wrapped function that it calls.
    pub function: Vec<u8>,
    /// Its stack. The site that takes a full table's overflow has none.
    pub stack: Option<Stack>,
    /// As the ledger has it.
    example: Example,
}

impl Description {
    /// A thing that it still holds. A thread is known by its start function.
    pub fn example(&self) -> Example {
        let start = self.stack.as_ref().and_then(Stack::start_function);
        Example { text: start.unwrap_or_else(|| self.example.text.clone()), ..self.example.clone() }
    }

    /// That as the named arguments of a call.
    pub fn example_arguments(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let Example { kind, text, argument } = self.example();
        // Layout 1 does not keep the argument's name.
        let argument = if argument.is_empty() { b"name".into() } else { argument };
        let all = [(b"type".into(), kind), (argument, text)].into_iter();
        all.filter(|(_, text)| !text.is_empty()).collect()
    }

    pub fn forget_example(&mut self) {
        self.example = Example::default();
        self.stack.iter_mut().for_each(|stack| stack.start = None);
    }
}

/// Describes sites that were read from a ledger before this was made.
pub struct Reader<'a> {
    ledger: &'a Ledger,
    libraries: Option<Vec<Arc<Loaded>>>,
    python_functions: Option<HashMap<u64, Vec<u8>>>,
    /// Many stacks share each of these.
    python_frames: HashMap<layout::Frame, Frame>,
    perf_map: Option<Arc<Loaded>>,
}

impl<'a> Reader<'a> {
    /// Reads nothing until it is used.
    pub fn new(ledger: &'a Ledger) -> Self {
        Self {
            ledger,
            libraries: None,
            python_functions: None,
            python_frames: HashMap::new(),
            perf_map: None,
        }
    }

    /// What a bad ledger withholds is left empty.
    pub fn describe(&mut self, site: &Site) -> Description {
        let row = self.ledger.snapshot().rows().find(|row| row.resource == site.resource);
        let (resource, shape) = match (site.resource.info(), row) {
            (Some(info), _) => (info.name.to_owned(), info.shape),
            (None, Some(row)) => (row.full_name(), row.shape),
            (None, None) => ("custom".to_owned(), Shape::FULL),
        };
        let mut description = Description {
            resource,
            shape,
            function: self.function(site.function),
            stack: (!site.is_overflow()).then(|| self.stack(site)),
            example: Example::default(),
        };
        self.renew_example(&mut description, site);
        description
    }

    /// Whether a site's entry has not passed to another, so that its description is its own.
    pub fn still_has(&self, site: &Site) -> bool {
        self.ledger.still_has(site)
    }

    /// Reads a site's example, which changes as things are released.
    pub fn renew_example(&mut self, description: &mut Description, site: &Site) {
        let example = self.ledger.example(site).ok().flatten().unwrap_or_default();
        if example != description.example
            && let Some(stack) =
                description.stack.as_mut().filter(|_| site.resource == Resource::THREAD)
        {
            stack.start = layout::Frame::from_text(&example.text).map(|frame| self.frame(frame));
        }
        description.example = example;
    }

    fn function(&self, function: Function) -> Vec<u8> {
        let declared =
            || self.ledger.functions().ok()?.into_iter().find(|entry| entry.0 == function);
        function.name().map(Vec::from).or_else(|| Some(declared()?.1)).unwrap_or_default()
    }

    /// A site's stack, which is empty if the site has been evicted.
    pub fn stack(&mut self, site: &Site) -> Stack {
        let frames = self.ledger.stack(site).unwrap_or_default();
        let frames = frames.into_iter().map(|frame| self.frame(frame)).collect();
        Stack { frames, truncated: site.is_truncated(), start: None }
    }

    fn frame(&mut self, frame: layout::Frame) -> Frame {
        if let Some((key, line)) = frame.python_line() {
            let functions = self
                .python_functions
                .get_or_insert_with(|| self.ledger.python_functions().unwrap_or_default());
            let location = || Location::in_python(functions.get(&key).map(Vec::as_slice), line);
            return self
                .python_frames
                .entry(frame)
                .or_insert_with(|| Frame::python(location(), frame.0))
                .clone();
        }
        let libraries = self.libraries.get_or_insert_with(|| {
            let loaded = |ledgers::Library { path, build_id, start, .. }| {
                Arc::new(Loaded { library: symbols::Library { path, build_id }, start })
            };
            self.ledger.libraries().unwrap_or_default().into_iter().map(loaded).collect()
        });
        match frame.library().and_then(|number| libraries.get(number)) {
            Some(loaded) => Frame::new(FrameKind::Native, Arc::clone(loaded), frame.address()),
            None => {
                let library = || perf_map::library(self.ledger.image().pid.get());
                let map = self
                    .perf_map
                    .get_or_insert_with(|| Arc::new(Loaded { library: library(), start: 0 }));
                Frame::new(FrameKind::Jit, Arc::clone(map), frame.address())
            }
        }
    }
}
