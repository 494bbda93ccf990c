//! Names read as `c++filt` gives them.

use std::collections::BTreeSet;

use qa::Scratch;

/// The distinct C++ and Rust symbols of some files, with their versions.
fn mangled(scratch: &Scratch, files: &str) -> Vec<String> {
    let script = format!("for file in {files}; do nm $file; nm -D $file; done; true");
    let listing = scratch.shell(&script).succeed().stdout;
    let names = listing.lines().filter_map(|line| line.rsplit(' ').next());
    let names: BTreeSet<_> =
        names.filter(|name| name.starts_with("_Z") || name.starts_with("_R")).collect();
    names.into_iter().map(String::from).collect()
}

fn filtered(scratch: &Scratch, flags: &[&str], names: &[String]) -> Vec<String> {
    let input = scratch.write("names", names.join("\n") + "\n");
    let output =
        scratch.command("c++filt").arg("--no-recurse-limit").args(flags).input(input).succeed();
    output.stdout.lines().map(String::from).collect()
}

fn demangled(name: &str) -> String {
    String::from_utf8(symbols::demangle(name.as_bytes())).unwrap()
}

/// A function's folded name is words that its mangled name spells out, and at most an operator.
fn misfolded(name: &str) -> Option<String> {
    let whole = demangled(name);
    let folded = String::from_utf8(symbols::fold::fold(whole.as_bytes())).unwrap();
    // The mangling has abbreviations for these.
    let short =
        ["std", "allocator", "basic_string", "basic_istream", "basic_ostream", "basic_iostream"];
    let is_word = |word: &str| {
        let word = word.trim_start_matches('~');
        word.starts_with('{')
            || short.contains(&word)
            || name.contains(&format!("{}{word}", word.len()))
    };
    let mut words = folded.split("::").take_while(|word| !word.starts_with("operator"));
    let is_function = whole.contains('(') && !name.starts_with("_ZT") && !name.starts_with("_ZG");
    (is_function && !words.all(is_word)).then(|| format!("{whole} => {folded}"))
}

/// What `c++filt` cannot read has no expected value, but must not stay mangled.
#[track_caller]
fn assert_agrees(scratch: &Scratch, files: &str, at_least: usize) {
    let names = mangled(scratch, files);
    assert!(names.len() >= at_least, "only {} names in {files}", names.len());
    let theirs = filtered(scratch, &[], &names);
    let differing = names.iter().zip(theirs).filter_map(|(name, expected)| {
        let found = demangled(name);
        let is_right = found != *name && (found == expected || expected == *name);
        (!is_right).then(|| format!("{name}\n  c++filt: {expected}\n  rtrace:  {found}"))
    });
    let differing: Vec<_> = differing.collect();
    assert!(differing.is_empty(), "{} differ, such as {}", differing.len(), differing[0]);
    let misfolded: Vec<_> = names.iter().filter_map(|name| misfolded(name)).collect();
    assert!(
        misfolded.is_empty(),
        "{} fold badly: {:#?}",
        misfolded.len(),
        &misfolded[..misfolded.len().min(20)]
    );
}

#[test]
#[ignore = "needs Qt"]
fn every_symbol_of_libstdcxx_and_qt_reads_as_cxxfilt_gives_it() {
    let scratch = Scratch::new();
    let found = |name: &str| format!("$(g++ -print-file-name={name})");
    assert_agrees(&scratch, &[found("libstdc++.so"), found("libstdc++.a")].join(" "), 8_000);
    for library in ["5Core", "5Gui", "5Widgets", "6Core", "6Gui", "6Widgets"] {
        assert_agrees(&scratch, &found(&format!("libQt{library}.so")), 4_000);
    }
}

#[test]
#[ignore = "needs clang"]
fn so_does_every_symbol_of_a_cxx20_program() {
    let scratch = Scratch::new();
    for compiler in ["g++", "clang++"] {
        for level in ["-O0", "-O2"] {
            let flags = ["-std=c++20", "-w", "-c", level, "-o", &format!("{compiler}{level}.o")];
            let source = qa::source("qa/programs/mangled.cpp");
            scratch.command(compiler).args(flags).arg(source).succeed();
        }
    }
    assert_agrees(&scratch, "*.o", 5_000);
}

/// `c++filt` has a Rust demangler of its own. Unlike `rustfilt`, it shows the hashes of functions
/// and crates, and the types of constants.
#[test]
#[ignore = "compares with another tool"]
fn so_does_every_symbol_of_rtrace_but_for_hashes() {
    let scratch = Scratch::new();
    let names = mangled(&scratch, scratch.installed("usr/bin/rtrace").to_str().unwrap());
    assert!(names.len() > 1_000, "only {} names", names.len());
    for (name, expected) in names.iter().zip(filtered(&scratch, &["--no-verbose"], &names)) {
        // `rustfilt` keeps a number that tells two local symbols apart.
        let found = demangled(name);
        let number = found.strip_prefix(&expected).and_then(|rest| rest.strip_prefix('.'));
        assert!(found == expected || number.is_some(), "{name}\n{expected}\n{found}");
    }
}

#[test]
fn a_damaged_name_gives_some_text() {
    let scratch = Scratch::new();
    let names = mangled(&scratch, "$(g++ -print-file-name=libstdc++.so)");
    let mut readable = 0;
    for (name, other) in names.iter().zip(names.iter().rev()).step_by(7) {
        for cut in 2..name.len().min(other.len()) {
            for damaged in [&name[..cut], &[&name[..cut], &other[cut..]].concat()] {
                let found = demangled(damaged);
                assert!(!found.is_empty(), "{damaged}");
                readable += usize::from(found != damaged);
            }
        }
    }
    assert!(readable > 100, "{readable}");
}
