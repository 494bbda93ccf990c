//! The JSON that `rtrace` writes, with the assertions that tests make on it.

use std::fmt;
use std::path::Path;

use serde_json::Value;

use crate::Output;

/// The JSON of one `rtrace` command, with the command's other output.
pub struct Report {
    /// The whole document.
    pub json: Value,
    /// Status and streams of the command.
    pub output: Output,
}

impl Report {
    /// Reads the file that the command which gave `output` was told to write.
    #[track_caller]
    pub fn read(file: &Path, output: Output) -> Self {
        match std::fs::read(file).map(|bytes| serde_json::from_slice(&bytes)) {
            Ok(Ok(json)) => Self { json, output },
            failure => panic!("no JSON in {}: {failure:?}\n{output}", file.display()),
        }
    }

    /// Asserts that the command succeeded and that nothing went uncounted.
    #[track_caller]
    pub fn complete(&self) -> &Self {
        assert!(self.output.status.success() && self.json["complete"] == true, "{self}");
        self
    }

    /// Asserts that the command succeeded and that the report admits to missing something.
    #[track_caller]
    pub fn incomplete(&self) -> &Self {
        assert!(self.output.status.success() && self.json["complete"] == false, "{self}");
        self
    }

    /// Asserts that a warning holds `text`, in the JSON and on standard error.
    #[track_caller]
    pub fn warns(&self, text: &str) -> &Self {
        let found = strings(&self.json["warnings"]).iter().any(|warning| warning.contains(text));
        assert!(found, "no warning of {text:?}: {self}");
        self.output.says(text);
        self
    }

    /// Every process image, in order of start.
    #[track_caller]
    pub fn processes(&self) -> Vec<Process<'_>> {
        self.json["processes"].as_array().expect("processes").iter().map(Process).collect()
    }

    /// The images with this name.
    pub fn named(&self, name: &str) -> Vec<Process<'_>> {
        self.processes().into_iter().filter(|process| process.name() == name).collect()
    }

    /// The one process image that there must be.
    #[track_caller]
    pub fn only(&self) -> Process<'_> {
        let [process] = self.processes()[..] else { panic!("not exactly one process: {self}") };
        process
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.4000}\n{:.4000}", self.output.to_string(), self.json.to_string())
    }
}

/// One entry of `processes`.
#[derive(Clone, Copy, Debug)]
pub struct Process<'a>(pub &'a Value);

impl<'a> Process<'a> {
    /// Its process id.
    pub fn pid(self) -> u32 {
        self.0["pid"].as_u64().expect("pid") as u32
    }

    /// Its parent's process id.
    pub fn ppid(self) -> u32 {
        self.0["ppid"].as_u64().expect("ppid") as u32
    }

    /// Its program's name.
    pub fn name(self) -> &'a str {
        self.0["name"].as_str().expect("name")
    }

    /// The names of its gaps.
    pub fn gaps(self) -> Vec<&'a str> {
        strings(&self.0["gaps"])
    }

    /// A metric, if it has one of this name.
    pub fn get(self, name: &str) -> Option<i64> {
        self.0["metrics"][name].as_i64()
    }

    /// A metric that it must have.
    #[track_caller]
    pub fn metric(self, name: &str) -> i64 {
        let Some(value) = self.get(name) else { panic!("no metric {name} in {}", self.0) };
        value
    }

    /// Asserts the values of figures of `resource`, as in `("live.count", 3)`.
    #[track_caller]
    pub fn has(self, resource: &str, figures: &[(&str, i64)]) -> Self {
        for &(leaf, value) in figures {
            assert_eq!(self.metric(&format!("{resource}.{leaf}")), value, "{leaf} in {}", self.0);
        }
        self
    }
}

fn strings(array: &Value) -> Vec<&str> {
    array.as_array().expect("an array").iter().map(|item| item.as_str().unwrap()).collect()
}
