//! The files of a crate import each other in one direction, and keep to their seams.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::UseTree;

#[derive(Clone, Copy, PartialEq)]
enum Layers {
    /// Each module of `lib.rs` is a layer, above those that are declared before it.
    AsDeclared,
    /// Only circles are looked for.
    Unordered,
}

const CRATES: &[(&str, Layers)] = &[
    ("src/agent/librtrace", Layers::AsDeclared),
    ("src/agent/preload", Layers::AsDeclared),
    ("src/agent/unwind", Layers::AsDeclared),
    ("src/tracing/record", Layers::AsDeclared),
    ("src/tracing/scan", Layers::Unordered),
    ("src/agent/modules/memtransfer", Layers::Unordered),
];

/// The words that may appear in the code of `src/agent` only where the path has this part.
const SEAMS: &[(&str, &[&str])] = &[
    ("/arch/", &["asm!", "x86_64", "target_arch"]),
    (
        "/preload/src/c_library.rs",
        &[
            "__libc_",
            "__register_atfork",
            "__cxa_atexit",
            "__errno_location",
            "_r_debug",
            "_dl_find_object",
            "gnu_get_libc_version",
            "GLIBC_",
        ],
    ),
];

/// A module's path from the root of its crate.
type Module = Vec<String>;

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// What one file says of others. It is found in the tokens, so that macro bodies count too.
#[derive(Default)]
struct Mentions {
    /// Each path, with the module that it is written in.
    paths: Vec<(Module, Vec<String>)>,
    /// The names that `use` brings in, each with its index in `paths`.
    imports: BTreeMap<String, usize>,
    /// The modules that `mod NAME;` declares, in order.
    declared: Vec<String>,
    macros: Vec<String>,
}

impl Mentions {
    fn scan(&mut self, tokens: TokenStream, module: &Module) {
        let is = |token: &TokenTree, text: &str| {
            !matches!(token, TokenTree::Group(_)) && token.to_string() == text
        };
        let tokens: Vec<_> = tokens.into_iter().filter(|token| !is(token, "$")).collect();
        let mut rest = &tokens[..];
        while let Some((first, after)) = rest.split_first() {
            rest = after;
            match (first, after) {
                (TokenTree::Group(group), _) => self.scan(group.stream(), module),
                (_, [name, TokenTree::Group(body), ..])
                    if is(first, "mod") && body.delimiter() == Delimiter::Brace =>
                {
                    self.scan(body.stream(), &[module.clone(), vec![name.to_string()]].concat());
                    rest = &after[2..];
                }
                (_, [name, ..]) if is(first, "mod") => self.declared.push(name.to_string()),
                (_, [_, name, ..]) if is(first, "macro_rules") => {
                    self.macros.push(name.to_string())
                }
                (_, [next, ..]) if is(first, "use") && !is(next, "<") => {
                    let end = after.iter().position(|token| is(token, ";")).unwrap();
                    let tree = syn::parse2(after[..end].iter().cloned().collect()).unwrap();
                    self.import(&tree, Vec::new(), module);
                    rest = &after[end..];
                }
                (TokenTree::Ident(_), _) => {
                    let mut path = vec![first.to_string()];
                    while let [a, b, TokenTree::Ident(name), more @ ..] = rest
                        && is(a, ":")
                        && is(b, ":")
                    {
                        path.push(name.to_string());
                        rest = more;
                    }
                    if path.len() > 1 {
                        self.paths.push((module.clone(), path));
                    }
                }
                _ => {}
            }
        }
    }

    fn import(&mut self, tree: &UseTree, mut path: Vec<String>, module: &Module) {
        let (name, alias) = match tree {
            UseTree::Path(part) => {
                path.push(part.ident.to_string());
                return self.import(&part.tree, path, module);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), module));
            }
            UseTree::Glob(_) => return self.paths.push((module.clone(), path)),
            UseTree::Name(item) => (&item.ident, None),
            UseTree::Rename(item) => (&item.ident, Some(item.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        if path.len() > 1 {
            self.imports
                .insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), self.paths.len());
        }
        self.paths.push((module.clone(), path));
    }
}

struct Crate(BTreeMap<Module, (String, Mentions)>);

impl Crate {
    /// From each file's path under `src`, and its text.
    fn new(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let scan = |(name, text): (String, String)| {
            let parts = name.trim_end_matches(".rs").split('/');
            let module: Module =
                parts.filter(|part| !["lib", "mod"].contains(part)).map(String::from).collect();
            let mut mentions = Mentions::default();
            mentions.scan(text.parse().unwrap(), &module);
            (module, (name, mentions))
        };
        Self(files.into_iter().map(scan).collect())
    }

    fn read(folder: &str) -> Self {
        let src = qa::source(folder).join("src");
        Self::new(rust_files(&src).into_iter().map(|path| {
            let name = path.strip_prefix(&src).unwrap().display().to_string();
            (name, fs::read_to_string(path).unwrap())
        }))
    }

    /// A path from the crate's root, unless it leads into another crate.
    fn absolute(&self, mentions: &Mentions, index: usize) -> Option<Module> {
        let (module, path) = &mentions.paths[index];
        let (first, rest) = path.split_first()?;
        let child = [module.clone(), vec![first.clone()]].concat();
        let mut absolute = match first.as_str() {
            "crate" => Vec::new(),
            "self" => module.clone(),
            "super" => module.split_last()?.1.to_vec(),
            _ if self.0.contains_key(&child) => child,
            _ => self.absolute(
                mentions,
                *mentions
                    .imports
                    .get(first)
                    .filter(|&&import| mentions.paths[import].1[0] != *first)?,
            )?,
        };
        for part in rest {
            if part == "super" {
                absolute.pop();
            } else {
                absolute.push(part.clone());
            }
        }
        Some(absolute)
    }

    /// The file that a path from the root ends in. An exported macro is named at the root.
    fn file_of(&self, path: &[String]) -> &Module {
        let defines =
            |mentions: &Mentions| matches!(path, [name] if mentions.macros.contains(name));
        let of_macro = self.0.iter().find(|(_, (_, mentions))| defines(mentions));
        let deepest =
            || (0..=path.len()).rev().find_map(|length| self.0.get_key_value(&path[..length]));
        of_macro.or_else(deepest).unwrap().0
    }

    fn imports_of(&self, module: &Module) -> BTreeSet<&Module> {
        let mentions = &self.0[module].1;
        let paths = (0..mentions.paths.len()).filter_map(|index| self.absolute(mentions, index));
        paths.map(|path| self.file_of(&path)).filter(|&file| file != module).collect()
    }

    /// Every upward import, and a circle for each import that closes one.
    fn faults(&self, layers: Layers) -> Vec<String> {
        let order = &self.0[&Module::new()].1.declared;
        let layer = |module: &Module| {
            order.iter().position(|name| module.first() == Some(name)).unwrap_or(order.len())
        };
        let (mut faults, mut visited) = (Vec::new(), BTreeSet::new());
        for (module, (name, _)) in &self.0 {
            for import in self.imports_of(module) {
                if layers == Layers::AsDeclared && layer(import) > layer(module) {
                    faults.push(format!("upward: {name} -> {}", self.0[import].0));
                }
            }
            self.find_circles(module, &mut Vec::new(), &mut visited, &mut faults);
        }
        faults
    }

    fn find_circles<'a>(
        &'a self,
        module: &'a Module,
        trail: &mut Vec<&'a str>,
        visited: &mut BTreeSet<&'a Module>,
        faults: &mut Vec<String>,
    ) {
        let name = self.0[module].0.as_str();
        if let Some(start) = trail.iter().position(|&earlier| earlier == name) {
            faults.push(format!("circle: {} -> {name}", trail[start..].join(" -> ")));
        } else if visited.insert(module) {
            trail.push(name);
            for import in self.imports_of(module) {
                self.find_circles(import, trail, visited, faults);
            }
            trail.pop();
        }
    }
}

#[test]
fn no_file_imports_upwards_or_in_a_circle() {
    let faults = CRATES.iter().flat_map(|&(folder, layers)| {
        let faults = Crate::read(folder).faults(layers);
        faults.into_iter().map(move |fault| format!("{folder}: {fault}\n"))
    });
    let faults: String = faults.collect();
    assert!(faults.is_empty(), "\n{faults}");
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let faults = |low: &str| {
        let files = [
            ("lib.rs", "mod low; mod high;"),
            ("low.rs", low),
            ("high/mod.rs", "pub mod leaf;"),
            ("high/leaf.rs", "use super::super::low::Thing; macro_rules! exported { () => {} }"),
        ];
        Crate::new(files.map(|(name, text)| (name.into(), text.into()))).faults(Layers::AsDeclared)
    };
    for low in [
        "use crate::high::leaf::Item;",
        "use super::{high::{leaf::{self as other}}};",
        "use crate::high::leaf::*;",
        "use crate::high; fn f() { high::leaf::g() }",
        "wrap! { fn f() = |real| crate::high::leaf::g(); }",
        "macro_rules! m { () => { $crate::exported!() } }",
        "mod tests { use super::super::high::leaf; }",
    ] {
        let found = faults(low);
        for fault in
            ["upward: low.rs -> high/leaf.rs", "circle: high/leaf.rs -> low.rs -> high/leaf.rs"]
        {
            assert!(found.contains(&fault.into()), "{low}: {found:?}");
        }
    }
    assert_eq!(
        faults("/// [`crate::high`]\nuse other::high::leaf; mod tests { use super::*; }"),
        [""; 0]
    );
}

#[test]
fn the_agent_reaches_the_processor_and_glibc_only_through_their_seams() {
    let root = qa::source("src/agent");
    let mut faults = String::new();
    for path in rust_files(&root) {
        let name = format!("/{}", path.strip_prefix(&root).unwrap().display());
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with("//"));
        for (line, number) in code {
            for (seam, words) in SEAMS.iter().filter(|(seam, _)| !name.contains(seam)) {
                for word in words.iter().filter(|word| line.contains(*word)) {
                    faults += &format!("src/agent{name}:{number}: {word} belongs in {seam}\n");
                }
            }
        }
    }
    assert!(faults.is_empty(), "\n{faults}");
}
