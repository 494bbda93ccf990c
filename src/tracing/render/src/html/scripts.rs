//! The modules of `web/`, joined into one script for each page.
//!
//! A page cannot import from a file. So the modules share one scope: an import stands on one line and
//! renames nothing, and each comes after those whose constants it uses when it loads.

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("../../web/", $name, ".js"))),*] };
}

const SHARED: [&str; 9] = modules![
    "format",
    "dom",
    "address",
    "keys",
    "stacks",
    "tree",
    "controls",
    "flame",
    "stack-text"
];

fn join(own: &[&str]) -> String {
    let lines = SHARED.iter().chain(own).flat_map(|module| module.split_inclusive('\n'));
    let lines = lines.filter(|line| !line.starts_with("import "));
    lines.map(|line| line.strip_prefix("export ").unwrap_or(line)).collect()
}

pub fn explorer() -> String {
    join(&modules![
        "explorer/data",
        "explorer/state",
        "explorer/query",
        "explorer/answer",
        "explorer/filters",
        "explorer/history",
        "explorer/chart",
        "explorer/timeline",
        "explorer/rows",
        "explorer/table",
        "explorer/trees",
        "explorer/callers",
        "explorer/source",
        "explorer/selection",
        "explorer/details",
        "explorer/main"
    ])
}

pub fn comparison() -> String {
    join(&modules!["comparison/data", "comparison/table", "comparison/main"])
}
