//! A site in JSON, whether it comes from a ledger or from a trace.

use std::num::NonZero;

use indexmap::IndexMap;
use naming::{Calls, Grouping};
use resource::{Arg, Value};
use serde::Serialize;
use symbols::SourceFrame;
use text::escape;

use crate::json::{Address, Metrics};

/// A member of a document's `sites`. `Stack` is a list of [`CallJson`].
#[derive(Debug, Serialize)]
pub struct SiteJson<Stack> {
    pub pid: u32,
    /// Its process's `image` in `processes`.
    pub image: usize,
    pub resource: String,
    /// The wrapped function.
    pub function: String,
    #[serde(flatten)]
    pub name: NameJson,
    pub metrics: Metrics,
    /// Whether the metrics are estimates.
    pub sampled: bool,
    /// Whether the outermost calls are missing.
    pub truncated: bool,
    #[serde(skip_serializing_if = "ExampleJson::is_empty")]
    pub example: ExampleJson,
    /// How many of the innermost calls were left out of `stack`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<NonZero<usize>>,
    pub stack: Stack,
}

/// What a site or a group of sites is called.
#[derive(Debug, Default, Serialize)]
pub struct NameJson {
    pub name: Option<String>,
    /// The library function that the user's line called.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<String>,
    /// How many stacks a group has.
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<usize>,
}

impl NameJson {
    /// `calls` are those of the heaviest of its `stacks`.
    pub fn new(grouping: Grouping, calls: &Calls, stacks: usize) -> Self {
        Self {
            name: grouping.whole_name(calls),
            call: calls.callee().map(|call| escape(&call.function())),
            stacks: (grouping != Grouping::Stack).then_some(stacks),
        }
    }
}

/// The arguments of one acquisition by their names, and as `name` the one that says which thing
/// was acquired.
#[derive(Debug, Default, Serialize)]
pub struct ExampleJson(IndexMap<String, ArgumentJson>);

impl ExampleJson {
    pub fn new(args: &[Arg]) -> Self {
        let entry = |arg: &Arg| (escape(arg.name), ArgumentJson::new(arg.value));
        let mut map: IndexMap<_, _> = args.iter().map(entry).collect();
        if let Some((_, name)) = Arg::identifying(args) {
            map.entry("name".into()).or_insert_with(|| ArgumentJson::Text(escape(name)));
        }
        Self(map)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum ArgumentJson {
    Number(i64),
    Hex(Address),
    Text(String),
}

impl ArgumentJson {
    fn new(value: Value) -> Self {
        match value {
            Value::Int(number) => Self::Number(number),
            Value::Hex(bits) => Self::Hex(Address(bits)),
            Value::Text(text) => Self::Text(escape(text)),
        }
    }
}

/// A member of a `stack`. What is unknown is null.
#[derive(Debug, Serialize)]
pub struct CallJson {
    kind: &'static str,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    address: Address,
    /// Only for a call that has a module and no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<Option<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
}

impl CallJson {
    pub fn new(call: SourceFrame) -> Self {
        let known = |bytes: &[u8]| (!bytes.is_empty()).then(|| escape(bytes));
        let SourceFrame { location, kind, library, address, inlined } = call;
        let unnamed = library.filter(|_| location.function.is_empty());
        Self {
            kind: kind.name(),
            function: known(&location.function),
            file: known(&location.file),
            line: (location.line > 0).then_some(location.line),
            module: library.and_then(|library| known(&library.path)),
            address: Address(address),
            build_id: unnamed.map(|library| known(symbols::hex(&library.build_id).as_bytes())),
            inlined,
        }
    }
}
