//! Stacks as compilers and distributions make them, written as `function|file:line|library`. A library
//! of `python` or `jit` stands for that kind of frame.

use symbols::{FrameKind, Library, Location, SourceFrame};

use crate::{Calls, Grouping, Marks, Naming};

const START: &str = "__libc_start_call_main||/lib/x86_64-linux-gnu/libc.so.6
    __libc_start_main||/lib/x86_64-linux-gnu/libc.so.6";

fn with_calls<T>(marks: &Marks, stack: &str, then: impl FnOnce(Calls) -> T) -> T {
    let parse = |line: &str| {
        let [function, place, path] = line.trim().split('|').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (file, line) = place.rsplit_once(':').unwrap_or(("", "0"));
        let location =
            Location { function: function.into(), file: file.into(), line: line.parse().unwrap() };
        (location, Library { path: path.into(), build_id: Vec::new() })
    };
    let (stack, rules) = (stack.replace("START", START), Naming::new(marks));
    let parts: Vec<_> = stack.lines().map(parse).collect();
    let calls = parts.iter().map(|(location, library)| {
        let mut kinds = [FrameKind::Python, FrameKind::Jit].into_iter();
        let kind = kinds.find(|it| it.name().as_bytes() == library.path).unwrap_or_default();
        let library = Some(library).filter(|_| kind == FrameKind::Native);
        let call = SourceFrame { location, kind, library, address: 16, inlined: false };
        (call, rules.judge(&call))
    });
    then(Calls::new(calls.collect()))
}

fn name(stack: &str) -> String {
    with_calls(&Marks::default(), stack, |calls| calls.name().unwrap())
}

#[test]
fn headers_and_system_libraries_are_not_the_users() {
    let stack = "operator new(unsigned long)||/opt/conda/lib/libstdc++.so.6
        std::vector<Row>::push_back(Row&&)|/usr/bin/../lib/gcc/12/../../../include/c++/12/v.h:9|/w/app
        load_rows(int)|/w/db.cpp:17|/w/app
        main|/w/main.cpp:3|/w/app";
    assert_eq!(name(stack), "load_rows db.cpp:17, in vector::push_back");
    let stack = "g_malloc||/usr/lib/libglib-2.0.so.0
        g_type_create_instance|./gobject/gtype.c:1931|/usr/lib/libgobject-2.0.so.0
        g_object_new|./gobject/gobject.c:2037|/usr/lib/libgobject-2.0.so.0
        on_click|/usr/src/app/ui.c:8|/usr/src/app/ui
        g_signal_emit||/usr/lib/libgobject-2.0.so.0
        main|/usr/src/app/ui.c:20|/usr/src/app/ui";
    assert_eq!(name(stack), "on_click ui.c:8, in g_object_new");
}

#[test]
fn without_lines_the_standard_library_is_known_by_its_namespaces() {
    let stack = "alloc::raw_vec::finish_grow||/w/app
        <T as alloc::string::ToString>::to_string||/w/app
        <alloc::vec::Vec<T> as app::Store>::keep||/w/app
        app::main||/w/app";
    assert_eq!(name(stack), "alloc::vec::Vec::keep, in ToString::to_string");
}

#[test]
fn without_lines_a_rust_program_is_known_by_its_name() {
    let stack = "my_shop::counted||/w/my-shop
        alloc::raw_vec::finish_grow||/w/my-shop
        indexmap::map::IndexMap<K,V>::insert||/w/my-shop
        my_store::keep||/w/my-shop
        my_shop::main||/w/my-shop";
    assert_eq!(name(stack), "my_store::keep, in IndexMap::insert");
    assert_eq!(
        name(&stack.replace("/w/my-shop", "/w/renamed")),
        "indexmap::map::IndexMap::insert, in raw_vec::finish_grow"
    );
    assert_eq!(name("core::Engine::load()||/w/app\nmain||/w/app"), "core::Engine::load");
}

#[test]
fn an_installed_program_has_its_own_lines() {
    let postgres = "||/usr/lib/postgresql/15/bin/postgres";
    let stack =
        format!("{postgres}\npalloc{postgres}\nmakeStringInfo{postgres}\nSTART\n{postgres}");
    assert_eq!(name(&stack), "makeStringInfo");
    let extension = "cache_row||/usr/lib/postgresql/15/lib/cache.so";
    assert_eq!(name(&format!("palloc{postgres}\n{extension}\nExecScan{postgres}")), "cache_row");
    let stack = "CRYPTO_malloc||/usr/lib/libcrypto.so.3
        SSL_new||/usr/lib/libssl.so.3
        node::crypto::TLSWrap::Wrap()||/usr/lib/libnode.so.108
        main||/usr/bin/node";
    assert_eq!(name(stack), "node::crypto::TLSWrap::Wrap, in SSL_new");
    let stack = "SSL_new||/usr/lib/libssl.so.3\ndial|./client.c:9|/usr/bin/ssl_client";
    assert_eq!(name(stack), "dial client.c:9, in SSL_new");
    let jvm = "||/usr/lib/jvm/java-17/lib/server/libjvm.so";
    let stack = format!(
        "os::malloc(unsigned long){jvm}\nCHeapObj<4>::operator new(unsigned long){jvm}
         SymbolTable::do_add(){jvm}\nThread::call_run(){jvm}\nstart_thread||/lib/libc.so.6"
    );
    assert_eq!(name(&stack), "SymbolTable::do_add, in CHeapObj::operator new");
}

#[test]
fn a_program_from_the_registry_is_told_from_its_dependencies() {
    let registry = "/h/.cargo/registry/src/index";
    let stack = format!(
        "regex::Regex::new|{registry}/regex-1.0/src/lib.rs:5|/h/.cargo/bin/rg
         rg::args::parse|{registry}/ripgrep-14/src/args/mod.rs:7|/h/.cargo/bin/rg
         rg::main|{registry}/ripgrep-14/src/main.rs:2|/h/.cargo/bin/rg
         std::rt::lang_start|/rustc/abc/library/std/src/rt.rs:9|/h/.cargo/bin/rg
         main||/h/.cargo/bin/rg"
    );
    assert_eq!(name(&stack), "rg::args::parse mod.rs:7, in Regex::new");
}

#[test]
fn start_up_code_names_nothing_that_a_library_did() {
    let stack = "init_tables||/usr/lib/libfoo.so.1\nSTART\n||/w/app";
    assert_eq!(name(stack), "init_tables");
}

#[test]
fn a_line_is_preferred_to_code_that_was_only_linked() {
    let under_main = |call: &str| name(&format!("{call}\nmain|/w/build/a.c:3|/w/build/app"));
    assert_eq!(under_main("inflate||/w/build/app"), "main a.c:3, in inflate");
    assert_eq!(under_main("connect||/opt/db/libdb.so"), "main a.c:3, in connect");
    assert_eq!(under_main("parse||/w/lib/libown.so"), "parse");
    assert_eq!(under_main("||/plugins/codec.so"), "codec.so+0x10");
}

#[test]
fn a_copy_of_members_is_named_after_its_caller() {
    let copy = "Row::Row(Row const&)|/w/row.h:2|/w/app\nkeep()|/w/a.cpp:9|/w/app";
    assert_eq!(name(copy), "Row::Row row.h:2");
    let member =
        "std::vector<int>::vector(std::vector<int> const&)|/usr/include/c++/12/v.h:1|/w/app";
    assert_eq!(name(&format!("{member}\n{copy}")), "keep a.cpp:9, in Row::Row");
    let after_tail_call = "std::string::_M_construct(char*)||/usr/lib/libstdc++.so.6";
    assert_eq!(name(&format!("{after_tail_call}\n{copy}")), "keep a.cpp:9, in Row::Row");
    assert_eq!(
        name(&format!("operator new(unsigned long)||/lib/libstdc++.so.6\n{copy}")),
        "Row::Row row.h:2, in operator new"
    );
}

#[test]
fn marks_overrule_the_evidence_and_the_longer_wins() {
    let stack = "xmalloc|/w/util/x.c:1|/w/app
        std::sort<db::Row*>(db::Row*)|/usr/include/c++/12/algo.h:2|/usr/lib/libdb.so
        db::fetch()||/usr/lib/libdb.so
        list_add|/w/util/list.c:3|/w/app
        map_put|/w/util/map.c:4|/w/app
        main|/w/a.c:5|/w/app";
    for (mine, not_mine, shims, expected) in [
        ("", "", "", "list_add list.c:3, in db::fetch"),
        ("libdb.so", "", "", "db::fetch, in sort"),
        ("db::", "", "", "db::fetch, in sort"),
        ("", " /util/ ,", "", "main a.c:5, in map_put"),
        ("/util/map", "/util/", "", "map_put map.c:4, in list_add"),
        ("/util/", "", "", "list_add list.c:3, in db::fetch"),
        ("", "", "_list_*", "map_put map.c:4"),
        ("", "", "list", "list_add list.c:3, in db::fetch"),
    ] {
        let [mine, not_mine, shims] = [mine, not_mine, shims].map(|list| vec![list.into()]);
        let found =
            with_calls(&Marks { mine, not_mine, shims, ..Marks::default() }, stack, |calls| {
                calls.name()
            });
        assert_eq!(found.unwrap(), expected);
    }
}

#[test]
fn an_excerpt_has_the_line_however_deep_it_lies() {
    for inner in 0..40 {
        let stack = "f||/usr/lib/libfoo.so\n".repeat(inner) + &"g|/w/a.c:1|/w/app\n".repeat(6);
        with_calls(&Marks::default(), &(stack + "START"), |calls| {
            for depth in 1..50 {
                let (excerpt, lines) = (calls.excerpt(depth), calls.lines(depth, false));
                assert!(excerpt.shown.contains(&inner) && excerpt.shown.len() <= depth);
                assert_eq!(excerpt.shown.end + excerpt.outer, inner + 8);
                assert!(depth < inner + 4 || excerpt.shown.start == 0);
                assert!(lines.contains(&"g at /w/a.c:1".into()), "{lines:?}");
                assert!(lines.iter().filter(|line| !line.starts_with("...")).count() <= depth);
            }
        });
    }
}

#[test]
fn a_library_between_the_users_calls_is_shown_only_if_all_fits() {
    let stack =
        format!("f|/w/a.c:1|/w/app\n{}main|/w/a.c:2|/w/app\nSTART", "g||/lib/libg.so\n".repeat(7));
    with_calls(&Marks::default(), &stack, |calls| {
        assert_eq!(
            calls.lines(8, false),
            ["f at /w/a.c:1", "... 7 library frames", "main at /w/a.c:2"]
        );
        assert_eq!(calls.lines(9, false).len(), 9);
        assert_eq!(calls.lines(1, true), ["f at /w/a.c:1", "... 8 more frames, then truncated"]);
    });
}

#[test]
fn the_instances_of_a_template_share_a_line() {
    let key = |grouping: Grouping, stack: &str| {
        with_calls(&Marks::default(), stack, |calls| grouping.key(calls.line()))
    };
    let (first, same) = ("keep<int>()|/w/a.h:3|/w/app", "keep<char>()|/w/a.h:3|/w/app");
    let later = "keep<int>()|/w/a.h:4|/w/app";
    assert_eq!(key(Grouping::Line, first), key(Grouping::Line, same));
    assert_ne!(key(Grouping::Line, first), key(Grouping::Line, later));
    assert_eq!(key(Grouping::Function, same), key(Grouping::Function, later));
    assert_ne!(key(Grouping::File, first), key(Grouping::File, "keep<int>()|/v/a.h:3|/w/app"));
}

const SITE: &str = "/venv/lib/python3.13/site-packages";

/// Python frames, with the interpreter's own around them.
fn python_stack(inner: &str, frames: &[&str]) -> String {
    let own =
        |name: &str| format!("{name}|/tmp/build/Objects/a.c:9|/opt/py/lib/libpython3.13.so.1.0");
    let frames = frames.iter().map(|it| it.replace("SITE", SITE) + "|python");
    let inner = inner.lines().map(|it| it.replace("SITE", SITE)).chain([own("PyObject_Call")]);
    let outer = [own("_PyEval_EvalFrameDefault"), own("Py_BytesMain"), "START".into()];
    Vec::from_iter(inner.chain(frames).chain(outer)).join("\n")
}

#[test]
fn a_python_line_is_the_innermost_outside_the_standard_library_and_packages() {
    let (socket, flask) =
        ("socket.__init__|/usr/lib/python3.13/socket.py:232", "Flask.wsgi_app|SITE/flask/app.py:9");
    let (view, server) =
        ("Cache.cold.<locals>.<lambda>|/srv/app.py:7", "run|SITE/gunicorn/arbiter.py:3");
    let (launcher, own) =
        ("<module>|/venv/bin/gunicorn:8", "Cache.cold.<locals>.<lambda> app.py:7");
    let installed =
        ["grow|SITE/numpy/core.py:5", "add|SITE/shop/cart.py:4", "view|SITE/shop/web.py:2"];
    for (inner, frames, expected) in [
        ("", &[view, flask, server, launcher][..], own),
        (
            "sock_init|/b/socketmodule.c:3|/opt/py/lib-dynload/_socket.so",
            &[socket, view],
            &format!("{own}, in socket.__init__"),
        ),
        ("alloc|/io/np.c:3|SITE/numpy/_core.so", &[view], &format!("{own}, in alloc")),
        (
            "sqlite3_open||/opt/conda/lib/libsqlite3.so.0",
            &[view],
            &format!("{own}, in sqlite3_open"),
        ),
        ("parse|/srv/ext.c:3|/srv/ext.so", &[view], "parse ext.c:3"),
        ("", &["malloc|/srv/a.py:2", "start|/srv/a.py:5"], "malloc a.py:2"),
        ("", &["__init__|<string>:3", view, "<module>|<string>:1"], &format!("{own}, in __init__")),
        ("", &[socket, "<module>|<string>:1"], "<module> <string>:1, in socket.__init__"),
        ("", &[&installed[..], &[flask, server, launcher]].concat(), "add cart.py:4, in grow"),
        ("", &[flask, server, launcher], "Flask.wsgi_app app.py:9"),
        ("", &[installed[1], "<module>|/home/a/bin/tool:3"], "<module> tool:3, in add"),
        (
            "",
            &[
                installed[1],
                "spawn_main|/usr/lib/python3.13/multiprocessing/spawn.py:9",
                "<module>|<string>:1",
            ],
            "add cart.py:4",
        ),
        ("py::mkstemp:/usr/lib/python3.13/tempfile.py||jit", &[view], own),
        ("", &[socket], "socket.__init__ socket.py:232"),
    ] {
        assert_eq!(name(&python_stack(inner, frames)), expected);
    }
}

#[test]
fn text_hides_the_interpreters_frames_unless_asked() {
    let stack = python_stack("", &["load|/srv/app.py:7"]);
    let lines = |interpreter_frames| {
        with_calls(&Marks { interpreter_frames, ..Marks::default() }, &stack, |it| {
            it.lines(9, false)
        })
    };
    assert_eq!(lines(false), ["load at /srv/app.py:7"]);
    assert_eq!(lines(true).len(), 4);
    let embedded = "load|/srv/app.py:7|python\nEval|/b/Python/ceval.c:5|/srv/host\nserve|/srv/host.c:3|/srv/host";
    let lines = with_calls(&Marks::default(), embedded, |it| it.lines(9, false));
    assert_eq!(lines, ["load at /srv/app.py:7", "serve at /srv/host.c:3"]);
}

#[test]
fn generated_code_gives_the_name_unless_it_is_the_runtimes() {
    let node = "Allocate||/home/a/.nvm/bin/node\nalloc|node:buffer:4|jit\nget|/srv/node_modules/b/c.js:2|jit";
    assert_eq!(name(&format!("{node}\nload|/srv/a.js:9|jit")), "load a.js:9, in get");
    let java = "Unsafe_Allocate||/opt/jdk/libjvm.so\njava.nio.Bits.reserve||jit\nInterpreter||jit";
    assert_eq!(name(&format!("{java}\nshop.Cart.add||jit")), "shop.Cart.add, in Interpreter");
}
