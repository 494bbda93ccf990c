//! What a description says, whichever syntax it came in, and the checks on that.

use resource::{Module, Modules, Rule};

use crate::lexical::mentions;
use crate::prototype::Prototype;

/// What is wrong with a description, and where.
#[derive(Debug, PartialEq, Eq)]
pub struct ParseError {
    /// The line, from 1.
    pub line: usize,
    /// The cause, as a clause.
    pub cause: String,
}

impl ParseError {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}

/// A module: its resources, and the functions that acquire and release them.
#[derive(Debug, Default, PartialEq)]
pub struct Description {
    pub name: String,
    /// Each header with its line, in quotes or angle brackets.
    pub includes: Vec<(usize, String)>,
    pub resources: Vec<Resource>,
    pub functions: Vec<Function>,
    /// What expressions call the value that the real function returned.
    pub result: &'static str,
}

#[derive(Debug, PartialEq)]
pub struct Resource {
    pub line: usize,
    pub name: String,
    pub description: String,
    pub rule: Rule,
}

#[derive(Debug, PartialEq)]
pub struct Function {
    pub line: usize,
    pub prototype: Prototype,
    /// The symbol to wrap.
    pub symbol: String,
    /// The name in traces.
    pub shown_as: String,
    pub actions: Vec<Action>,
    pub shows: Vec<Show>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub line: usize,
    pub resource: String,
    pub effect: Effect,
    pub condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Acquire { id: String, size: Option<String> },
    Release { id: String },
    Fail,
}

/// A value that traces keep with an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Show {
    pub line: usize,
    pub format: Format,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Int,
    Hex,
    Text,
}

/// The agent keeps no more of one event.
const MAX_SHOWN: usize = 8;
/// The agent keeps no more names.
const MAX_FUNCTIONS: usize = 512;
const MAX_ACTIONS: usize = 16;

/// Adds to a list that has room. The words are for the message if it has none.
fn add<T>(list: &mut Vec<T>, item: T, max: usize, [whole, what]: [&str; 2]) -> Result<(), String> {
    if list.len() == max {
        return Err(format!("{whole} can have only {max} {what}"));
    }
    list.push(item);
    Ok(())
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !(1..=48).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(format!("`{name}` cannot name a {what}: use 1 to 48 letters, digits, _ and -"));
    }
    Ok(())
}

pub(crate) fn check_module_name(name: &str) -> Result<(), String> {
    let is_replaceable = Module::from_name(name.as_bytes()).is_some_and(Module::is_replaceable);
    if Modules::from_word(name.as_bytes()).is_some() && !is_replaceable {
        return Err(format!("`{name}` already has a meaning for -e: choose another name"));
    }
    check_name("module", name)
}

impl Function {
    pub fn new(line: usize, prototype: Prototype) -> Self {
        let (symbol, shown_as) = (prototype.name.clone(), prototype.name.clone());
        Self { line, prototype, symbol, shown_as, actions: Vec::new(), shows: Vec::new() }
    }

    pub fn add_action(&mut self, action: Action) -> Result<(), String> {
        add(&mut self.actions, action, MAX_ACTIONS, ["a function", "actions"])
    }

    pub fn add_show(&mut self, show: Show) -> Result<(), String> {
        add(&mut self.shows, show, MAX_SHOWN, ["an event", "values to show"])
    }
}

impl Action {
    /// Whether it needs the value that is called `result`.
    pub(crate) fn uses(&self, result: &str) -> bool {
        let (id, size) = match &self.effect {
            Effect::Acquire { id, size } => (Some(id), size.as_ref()),
            Effect::Release { id } => (Some(id), None),
            Effect::Fail => (None, None),
        };
        [id, size, self.condition.as_ref()].into_iter().flatten().any(|text| mentions(text, result))
    }
}

pub(crate) fn library_name(module: &str) -> String {
    format!("librtrace-{module}.so")
}

impl Description {
    /// The file name of its library.
    pub fn library_name(&self) -> String {
        library_name(&self.name)
    }

    pub fn set_name(&mut self, name: &str) -> Result<(), String> {
        if !self.name.is_empty() {
            return Err(format!("the module is already named `{}`", self.name));
        }
        check_module_name(name).map(|()| self.name = name.into())
    }

    pub fn include(&mut self, line: usize, header: &str) -> Result<(), String> {
        let bare = header.trim_matches(['<', '>', '"', '\'', ' ']);
        if bare.is_empty() {
            return Err("name the header to include, as in <sqlite3.h>".into());
        }
        let quoted =
            if header.starts_with('<') { format!("<{bare}>") } else { format!("\"{bare}\"") };
        self.includes.push((line, quoted));
        Ok(())
    }

    pub fn add_function(&mut self, function: Function) -> Result<(), String> {
        add(&mut self.functions, function, MAX_FUNCTIONS, ["a module", "functions"])
    }

    /// The index of the resource with this name.
    pub(crate) fn resource(&self, name: &str) -> Option<usize> {
        self.resources.iter().position(|resource| resource.name == name)
    }

    pub(crate) fn check(&self) -> Result<(), ParseError> {
        if self.name.is_empty() {
            return Err(ParseError::new(1, "the module has no name: start with `module NAME`"));
        }
        for (index, resource) in self.resources.iter().enumerate() {
            self.check_resource(index, &resource.name)
                .map_err(|cause| ParseError::new(resource.line, cause))?;
        }
        if self.functions.is_empty() {
            return Err(ParseError::new(1, "there is no function to wrap"));
        }
        self.functions
            .iter()
            .enumerate()
            .try_for_each(|(index, function)| self.check_function(index, function))
    }

    fn check_resource(&self, index: usize, name: &str) -> Result<(), String> {
        let max = resource::Resource::MAX_CUSTOM;
        let mut built_in = resource::Resource::built_in();
        if built_in.any(|(_, info)| info.module.is_separate() && info.name == name) {
            Err(format!("`{name}` is a built-in resource: choose another name"))
        } else if self.resource(name) != Some(index) {
            Err(format!("the resource `{name}` is declared twice"))
        } else if index >= max {
            Err(format!("a process can have only {max} resources of its own"))
        } else {
            check_name("resource", name)
        }
    }

    fn check_function(&self, index: usize, function: &Function) -> Result<(), ParseError> {
        let (name, result) = (&function.symbol, self.result);
        let error = |cause| Err(ParseError::new(function.line, cause));
        if let Some(first) = self.functions[..index].iter().find(|other| &other.symbol == name) {
            return error(format!("`{name}` is already described on line {}", first.line));
        } else if function.actions.is_empty() {
            return error(format!("`{name}` is followed by no `acquire`, `release` or `fail`"));
        } else if function.prototype.names.iter().any(|parameter| parameter == result) {
            return error(format!(
                "`{result}` stands for the returned value: rename the parameter"
            ));
        }
        for action in &function.actions {
            let error = |cause| Err(ParseError::new(action.line, cause));
            let resource = &action.resource;
            let Some(found) = self.resource(resource) else {
                let known: Vec<&str> = self.resources.iter().map(|known| &*known.name).collect();
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                return error(format!("there is no resource `{resource}`; declared: {known}"));
            };
            if function.prototype.is_void() && action.uses(result) {
                return error(format!("`{name}` returns nothing, so there is no `{result}`"));
            } else if self.resources[found].rule == Rule::Flow
                && matches!(action.effect, Effect::Release { .. })
            {
                return error(format!("`{resource}` is a flow, which is never released"));
            }
        }
        Ok(())
    }
}
