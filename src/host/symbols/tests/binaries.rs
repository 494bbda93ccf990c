//! Real libraries, built here, whose calls and lines are known from their source.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use symbols::{Debuginfod, Error, Options, Symbol};
use tempfile::TempDir;

const SOURCE: &str = "void *take(unsigned long), *kept[3];
static inline void inlined(int at) { kept[at] = take(8); }
__attribute__((noipa)) static void hidden(void) { kept[2] = take(32); }
void exported(void) {
    inlined(0);
    inlined(1);
    hidden();
}
";
const WITH_LINES: [&str; 3] = ["hidden:3", "inlined:2 exported:5", "inlined:2 exported:6"];

struct Library {
    dir: TempDir,
    path: PathBuf,
    build_id: Vec<u8>,
    /// Inside each call of `take`, by objdump.
    calls: Vec<u64>,
}

fn shell(dir: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Library {
    fn build(source: &str, flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("lib.c"), source).unwrap();
        let script = format!(
            "cc -O2 -g -shared -fPIC -Wl,--build-id {flags} lib.c -o lib.so; objdump -d lib.so"
        );
        let listing = shell(dir.path(), &script);
        let calls = listing.lines().filter(|line| line.contains("call") && line.contains("take"));
        let address = |line: &str| u64::from_str_radix(line.split(':').next()?.trim(), 16).ok();
        let calls = calls.map(|line| address(line).unwrap() + 1).collect();
        let path = dir.path().join("lib.so");
        Self { build_id: symbols::build_id(&path).unwrap(), path, dir, calls }
    }

    fn run(&self, script: &str) -> String {
        shell(self.dir.path(), script)
    }

    fn split(&self) {
        self.run("objcopy --only-keep-debug lib.so lib.debug; strip lib.so");
    }

    fn resolve(&self, options: &Options) -> Result<Vec<Symbol>, Error> {
        symbols::resolve(&self.path, &self.build_id, &self.calls, options)
    }

    /// The chain of `function:line` of each call, sorted.
    fn names(&self, options: &Options) -> Vec<String> {
        let chain = |symbol: Symbol| {
            let names = symbol.locations.iter();
            let names = names
                .map(|call| format!("{}:{}", String::from_utf8_lossy(&call.function), call.line));
            names.collect::<Vec<_>>().join(" ")
        };
        let mut names: Vec<_> = self.resolve(options).unwrap().into_iter().map(chain).collect();
        names.sort();
        names
    }
}

#[test]
fn each_call_has_its_own_line_and_inline_chain() {
    for flags in ["", "-gdwarf-4", "-gz=zlib", "-gz=zlib-gnu", "-Wl,--compress-debug-sections=zstd"]
    {
        let library = Library::build(SOURCE, flags);
        assert_eq!(library.names(&Options::default()), WITH_LINES, "{flags}");
    }
}

#[test]
fn build_id_file_and_extent_agree_with_binutils() {
    let library = Library::build(SOURCE, "");
    assert!(
        library
            .run("readelf -n lib.so")
            .contains(&format!("ID: {}\n", symbols::hex(&library.build_id)))
    );
    let table = library.run("nm -S lib.so");
    for symbol in library.resolve(&Options::default()).unwrap() {
        let (extent, outer) = (symbol.extent.unwrap(), symbol.locations.last().unwrap());
        let row = table.lines().find(|row| row.as_bytes().ends_with(&outer.function)).unwrap();
        assert!(row.starts_with(&format!("{:016x} {:016x}", extent.start, extent.size)));
        assert!(outer.file.starts_with(b"/") && outer.file.ends_with(b"/lib.c"));
    }
}

#[test]
fn stripped_code_never_takes_a_neighbours_name() {
    let library =
        Library::build(&format!("void before(void) {{}} {SOURCE}"), "-fno-toplevel-reorder");
    library.split();
    assert_eq!(library.names(&Options::default()), ["", "exported:0", "exported:0"]);
}

#[test]
fn code_that_the_linker_dropped_lends_no_name() {
    let dropped =
        "__attribute__((visibility(\"hidden\"))) void dropped(void) { __asm__(\".skip 99999\"); }";
    let library =
        Library::build(&format!("{SOURCE}{dropped}"), "-ffunction-sections -Wl,--gc-sections");
    assert_eq!(library.names(&Options::default()), WITH_LINES);
    // The procedure linkage table has no lines of its own, and lies where `dropped` claims to.
    let found = symbols::resolve(&library.path, &[], &[0x1021], &Options::default()).unwrap();
    assert_eq!(found, [Symbol::default()]);
}

#[test]
fn internal_cpp_functions_keep_their_lines_beside_dropped_code() {
    let dropped =
        "__attribute__((visibility(\"hidden\"))) void dropped() { __asm__(\".skip 99999\"); }";
    let flags = "-x c++ -ffunction-sections -Wl,--gc-sections";
    let library = Library::build(&format!("{SOURCE}{dropped}"), flags);
    assert_eq!(library.names(&Options::default())[0], "hidden():3");
}

#[test]
fn a_lambda_is_named_within_its_function() {
    let source = "void *take(unsigned long), *kept;
                  template <class T> int outer(T) { [] { kept = take(8); }(); return 0; }
                  template int outer(char);";
    let names = Library::build(source, "-x c++").names(&Options::default());
    assert!(names[0].starts_with("outer<char>(char)::{lambda"), "{names:?}");
    let source = source.replace("template <class T> int outer(T)", "int outer(char)");
    let names =
        Library::build(&source.replace("template int", "int"), "-x c++").names(&Options::default());
    assert_eq!(names, ["outer(char)::{lambda}::operator():2 outer(char):2"]);
}

#[test]
fn cpp_names_are_demangled_and_long_names_stay_whole() {
    let library = Library::build(&format!("namespace db {{ {SOURCE} }}"), "-x c++");
    assert_eq!(library.names(&Options::default())[0], "db::hidden():3");
    let long = "f".repeat(100_000);
    let library = Library::build(&SOURCE.replace("hidden", &long), "-g0");
    assert_eq!(library.names(&Options::default())[2], format!("{long}:0"));
}

#[test]
fn a_debug_link_is_followed_only_to_the_right_file() {
    for flags in ["", "-Wl,--build-id=none"] {
        let library = Library::build(SOURCE, flags);
        library.split();
        library
            .run("objcopy --add-gnu-debuglink=lib.debug lib.so; mkdir .debug; mv lib.debug .debug");
        assert_eq!(library.names(&Options::default()), WITH_LINES);
        let other = Library::build(&SOURCE.replace("32", "33"), flags);
        fs::copy(&other.path, library.dir.path().join(".debug/lib.debug")).unwrap();
        assert_eq!(library.names(&Options::default())[0], "");
    }
}

#[test]
#[ignore = "needs dwz"]
fn what_dwz_moved_to_a_shared_file_is_found() {
    let library = Library::build(SOURCE, "");
    library.run("cp lib.so twin.so; dwz -m shared.debug lib.so twin.so; test -s shared.debug");
    assert_eq!(library.names(&Options::default()), WITH_LINES);
}

#[test]
fn a_replaced_library_is_named_only_from_its_own_debug_file() {
    let library = Library::build(SOURCE, "");
    library.split();
    library.run("cc -g -shared -fPIC -Wl,--build-id lib.c -o lib.so");
    let options = Options { debug_dirs: vec![library.dir.path().into()], ..Options::default() };
    assert!(matches!(library.resolve(&options), Err(Error::OtherBuild)));
    let id = symbols::hex(&library.build_id);
    library.run(&format!(
        "mkdir -p .build-id/{0}; mv lib.debug .build-id/{0}/{1}.debug",
        &id[..2],
        &id[2..]
    ));
    assert_eq!(library.names(&options), WITH_LINES);
}

/// Gives these answers in turn, and then the first lines of the requests.
fn serve(listener: TcpListener, answers: Vec<(u16, Vec<u8>)>) -> thread::JoinHandle<Vec<String>> {
    let answer = move |(status, body): (u16, Vec<u8>)| {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
        request[0].clone()
    };
    thread::spawn(move || answers.into_iter().map(answer).collect())
}

#[test]
#[ignore = "needs curl"]
fn only_a_404_is_cached_as_a_miss() {
    let library = Library::build(SOURCE, "");
    library.split();
    let (listener, cache) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), library.dir.path().join("cache"));
    let url = format!("http://{}", listener.local_addr().unwrap());
    serve(listener, vec![(503, Vec::new()), (404, Vec::new())]);
    let mark = cache.join(symbols::hex(&library.build_id)).join("debuginfo");
    let options = Options { debuginfod: Some(Debuginfod::new(&url, cache)), ..Options::default() };
    for is_cached in [false, true] {
        assert_ne!(library.names(&options), WITH_LINES);
        assert_eq!(mark.exists(), is_cached);
    }
}

#[test]
#[ignore = "needs curl"]
fn debuginfod_is_asked_once_and_its_answer_is_checked() {
    let library = Library::build(SOURCE, "");
    library.split();
    let wrong = fs::read(&Library::build(&SOURCE.replace("32", "33"), "").path).unwrap();
    let right = fs::read(library.dir.path().join("lib.debug")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls =
        ["a", "b/", "c"].map(|path| format!("http://{}/{path}", listener.local_addr().unwrap()));
    let server = serve(listener, vec![(404, Vec::new()), (200, wrong), (200, right)]);
    // A server whose files need a signature is not asked.
    let urls = format!("ima:enforcing {}/signed ima:ignore {}", urls[0], urls.join(" "));
    let debuginfod = Some(Debuginfod::new(&urls, library.dir.path().join("cache")));
    let options = Options { debuginfod, ..Options::default() };
    assert_eq!(library.names(&options), WITH_LINES);
    let id = symbols::hex(&library.build_id);
    assert_eq!(server.join().unwrap()[1], format!("GET /b/buildid/{id}/debuginfo HTTP/1.1"));
    assert_eq!(library.names(&options), WITH_LINES, "from the cache");
}

#[test]
fn no_miss_is_cached_if_no_server_may_be_asked() {
    let library = Library::build(SOURCE, "");
    library.split();
    let cache = library.dir.path().join("cache");
    let debuginfod = Some(Debuginfod::new("ima:enforcing file:///signed", cache.clone()));
    assert_ne!(library.names(&Options { debuginfod, ..Options::default() }), WITH_LINES);
    let place = cache.join(symbols::hex(&library.build_id));
    assert!(place.exists() && !place.join("debuginfo").exists());
}

#[test]
fn limits_leave_the_symbol_table() {
    let library = Library::build(SOURCE, "-g3 -include stdio.h -include math.h");
    let plain = ["exported:0", "exported:0", "hidden:0"];
    assert_eq!(
        library.names(&Options { time_limit: Default::default(), ..Options::default() }),
        plain
    );
    assert_eq!(library.names(&Options { memory_limit: 10_000, ..Options::default() }), plain);
    assert_eq!(library.names(&Options { lines: false, ..Options::default() }), plain);
}

#[test]
#[ignore = "needs xz"]
fn mini_debug_info_that_is_damaged_or_too_large_leaves_the_exports() {
    let options = Options { memory_limit: 4 << 20, ..Options::default() };
    for (pack, hidden) in [
        ("xz -0 < lib.debug", "hidden:3"),
        ("xz -0 < lib.debug | head -c 500", ""),
        ("xz -0 < lib.c", ""),
        ("cat lib.debug", ""),
        ("xz --lzma2=dict=64MiB,mf=hc3 < lib.debug", ""),
        ("truncate -s 20M lib.debug; xz -0 < lib.debug", ""),
    ] {
        let library = Library::build(SOURCE, "");
        library.split();
        library
            .run(&format!("({pack}) > packed; objcopy --add-section .gnu_debugdata=packed lib.so"));
        let names = library.names(&options);
        assert_eq!(names[0], hidden, "{pack}");
        assert!(names[1].contains("exported"), "{pack}");
    }
}

#[test]
fn a_damaged_debug_file_gives_way_to_the_next() {
    let library = Library::build(SOURCE, "");
    library.split();
    library.run(
        "objcopy --add-gnu-debuglink=lib.debug lib.so; mkdir .debug; cp lib.debug .debug
         objcopy --update-section .debug_info=lib.c lib.debug",
    );
    assert_eq!(library.names(&Options::default()), WITH_LINES);
}

#[test]
fn a_dwo_file_that_is_damaged_or_too_large_leaves_names_and_lines() {
    let library = Library::build(SOURCE, "-gsplit-dwarf");
    let path = library.dir.path().join(library.run("ls *.dwo").trim());
    let (whole, options) =
        (fs::read(&path).unwrap(), Options { memory_limit: 1 << 20, ..Options::default() });
    assert_eq!(library.names(&options), WITH_LINES);
    for at in 0..whole.len() {
        fs::write(&path, [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()).unwrap();
        for symbol in library.resolve(&options).unwrap() {
            assert!([2, 3].contains(&symbol.locations[0].line), "byte {at}: {symbol:?}");
        }
    }
    fs::write(&path, whole).unwrap();
    library.run(
        "objcopy --dump-section .debug_str.dwo=strings *.dwo; truncate -s 2M strings
         objcopy --update-section .debug_str.dwo=strings *.dwo",
    );
    assert_eq!(library.names(&Options::default()), WITH_LINES);
    assert_eq!(library.names(&options), ["exported:2", "exported:2", "hidden:3"]);
}

#[test]
fn other_and_damaged_files_give_an_error_or_what_is_left() {
    let library = Library::build(SOURCE, "");
    library.run("mkfifo fifo; : > empty");
    for name in ["fifo", "empty", "lib.c", "."] {
        assert!(
            matches!(symbols::build_id(&library.dir.path().join(name)), Err(Error::NotElf)),
            "{name}"
        );
    }
    let whole = fs::read(&library.path).unwrap();
    let file = fs::File::options().write(true).open(&library.path).unwrap();
    let put =
        |byte: u8, at: usize| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], at as u64);
    // The headers are at the front, and the debug information and the tables at the back.
    for at in (0..64).chain(whole.len() - 5000..whole.len()) {
        put(!whole[at], at).unwrap();
        if let Ok(symbols) = library.resolve(&Options::default()) {
            assert_eq!(symbols.len(), 3);
        }
        put(whole[at], at).unwrap();
    }
    file.set_len(whole.len() as u64 / 2).unwrap();
    assert!(matches!(library.resolve(&Options::default()), Err(Error::Damaged)));
}
