//! The stacks as the scripts read them. `web/stacks.js` has the same types.

use analysis::explorer::{Call, Stacks};
use indexmap::IndexSet;
use serde::Serialize;
use text::escape;

/// Texts that many entries share. The page holds each once, and refers to its index.
struct Texts(IndexSet<String>);

impl Default for Texts {
    /// The empty text is number 0.
    fn default() -> Self {
        Self([String::new()].into())
    }
}

impl Texts {
    fn number(&mut self, text: String) -> usize {
        self.0.insert_full(text).0
    }
}

#[derive(Serialize)]
pub struct StacksJson {
    texts: IndexSet<String>,
    /// The texts of each call's function, of its whole name, of its file and of its library; its line;
    /// and whether it can be folded away.
    calls: Vec<[usize; 6]>,
    /// For each node from 1 on, how far back its caller is, and its call.
    nodes: Vec<u32>,
    /// Each one's node, the call of its line, the text of its name, and whether it is pooled.
    stacks: Vec<[usize; 4]>,
}

impl StacksJson {
    pub fn new(stacks: &Stacks) -> Self {
        let mut texts = Texts::default();
        let calls = stacks.calls.iter().map(|&call| {
            let (names, line, is_foldable) = match call {
                Call::Label(label) => {
                    ([escape(label), escape(label), String::new(), String::new()], 0, false)
                }
                Call::Frame(call, is_foldable) => {
                    let library = call.library.map_or(&[][..], |library| &library.path);
                    let [whole, file, library] =
                        [&call.function(), &call.location.file, library].map(escape);
                    ([call.function_text(), whole, file, library], call.location.line, is_foldable)
                }
            };
            let [function, whole, file, library] = names.map(|name| texts.number(name));
            [function, whole, file, library, line as usize, is_foldable.into()]
        });
        let calls = calls.collect();
        let names: Vec<_> = stacks.names.iter().map(|name| texts.number(name.clone())).collect();
        let nodes = stacks.nodes.iter().zip(1..).flat_map(|(it, node)| [node - it.0, it.1]);
        let list = stacks.stacks.iter().map(|it| {
            [it.node as usize, it.line as usize, names[it.name as usize], it.is_pooled.into()]
        });
        Self { texts: texts.0, calls, nodes: nodes.collect(), stacks: list.collect() }
    }
}
