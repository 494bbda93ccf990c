//! Whose code a call is in, by where its source file and its library come from.

use bstr::ByteSlice;
use symbols::{Library, SourceFrame, fold};
use text::base_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The user's, with a source file.
    Own,
    /// Outside the system's directories, with no source file to tell more by.
    Unknown,
    /// The same, in a Rust crate that may be a dependency.
    OtherCrate,
    /// An executable that the system installed.
    Installed,
    /// A system library, or a dependency's source.
    Library,
    /// The language's runtime or standard library, or code in no file.
    Runtime,
    /// CPython's own native code, in a stack that has Python frames.
    Interpreter,
}

/// The starts of the file names of language runtimes, wherever those are installed.
#[rustfmt::skip]
const RUNTIME_LIBRARIES: &[&str] = &[
    "libc.so", "ld-linux", "libm.so", "libpthread.so", "libdl.so", "librt.so", "linux-vdso.so",
    "libstdc++.so", "libgcc_s.so", "libc++.so", "libc++abi.so", "libstd-",
];
/// The starts of paths of sources that came with a compiler, and then other parts of such paths.
#[rustfmt::skip]
const RUNTIME_SOURCES: [&[&str]; 2] = [
    &["/rustc/", "/rust/deps/", "/usr/src/rustc-", "library/std/", "library/core/", "library/alloc/"],
    &["/include/c++/", "/lib/gcc/", "/lib/clang/", "/libstdc++-v3/", "/rustlib/src/"],
];
/// The same for the system's headers, and for where package managers and projects put dependencies.
#[rustfmt::skip]
const LIBRARY_SOURCES: [&[&str]; 2] = [
    &["/usr/local/include/", "/nix/store/", "/gnu/store/", "vendor/", "third_party/"],
    &[
        "/usr/include/", "/include/Qt", "/registry/src/", "/cargo/registry/", "/git/checkouts/",
        "/pkg/mod/", "/_deps/", "/.conan/", "/.conan2/", "/vcpkg/", "/vcpkg_installed/",
        "/node_modules/", "/site-packages/", "/dist-packages/", "/vendor/", "/third_party/",
        "/conda-bld/", "/feedstock_root/", "/src/conda/",
    ],
];
/// The namespaces and crates that the languages keep for their standard libraries.
const STANDARD_ROOTS: &[&str] = &["std", "__gnu_cxx", "__cxxabiv1"];
const RUST_ROOTS: &[&str] = &["core", "alloc", "hashbrown", "__rustc"];
/// The starts of the runtimes' names that have no namespace.
const RUNTIME_FUNCTIONS: &[&str] = &["__rust_", "__cxa_", "execute_native_thread_routine"];
const SYSTEM_DIRECTORIES: &[&str] =
    &["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/snap/", "/nix/store/", "/gnu/store/"];

fn starts_with_any(text: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_bytes()))
}

fn is_among(file: &[u8], [starts, parts]: [&[&str]; 2]) -> bool {
    starts_with_any(file, starts) || parts.iter().any(|part| file.contains_str(part))
}

/// Whether a name from a symbol table is Rust's. That of a C++ function has its parameters.
pub fn is_rust(function: &[u8]) -> bool {
    function.contains_str("::") && symbols::without_parameters(function) == function
}

/// The crate or outermost namespace of a function, and that of the trait which it implements.
fn roots(function: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let names = [Some(fold::fold(function)), fold::trait_of(function).map(Vec::from)];
    names.into_iter().flatten().map(|name| name.split_once_str("::").unwrap_or_default().0.into())
}

/// Rust's `<Vec<T> as app::Trait>::f` is not: the user wrote it.
fn has_standard_name(function: &[u8]) -> bool {
    let known = STANDARD_ROOTS.iter().chain(RUST_ROOTS.iter().filter(|_| is_rust(function)));
    roots(function).all(|root| known.clone().any(|known| known.as_bytes() == root))
        || starts_with_any(function, RUNTIME_FUNCTIONS)
}

/// Whether a Rust function is in the crate that its file is named after, or in one such as
/// `shop_core` beside `shop`. Without lines nothing else tells it from a dependency's.
fn is_in_main_crate(call: &SourceFrame) -> bool {
    fn first_word(name: &[u8]) -> &[u8] {
        &name[..name.find_byteset("-_.").unwrap_or(name.len())]
    }
    let file = base_name(call.library.map_or(&[], |library| &library.path));
    let file = file.strip_prefix(b"lib").filter(|_| file.contains_str(".so")).unwrap_or(file);
    roots(&call.location.function).any(|root| first_word(&root) == first_word(file))
}

/// What its source says against a call's being the user's. Such code is compiled into whatever
/// uses it, so its library says nothing.
pub fn of_source(call: &SourceFrame) -> Option<Origin> {
    match &call.location.file[..] {
        [] => has_standard_name(&call.location.function).then_some(Origin::Runtime),
        file if is_among(file, RUNTIME_SOURCES) => Some(Origin::Runtime),
        file => is_among(file, LIBRARY_SOURCES).then_some(Origin::Library),
    }
}

pub fn of(call: &SourceFrame) -> Origin {
    let has_source = !call.location.file.is_empty();
    let path = call.library.map_or(&[][..], |library| &library.path);
    // Containers are often built in /usr/src, and `make install` puts the user's own in /usr/local.
    let is_system = starts_with_any(path, SYSTEM_DIRECTORIES)
        && !path.starts_with(b"/usr/src/")
        && !(path.starts_with(b"/usr/local/") && has_source);
    if starts_with_any(base_name(path), RUNTIME_LIBRARIES) || call.library.is_none() && !has_source
    {
        return Origin::Runtime;
    }
    let is_extension = ["/site-packages/", "/dist-packages/", "/lib-dynload/"]
        .iter()
        .any(|it| path.contains_str(it));
    of_source(call).unwrap_or(match (is_system, has_source) {
        _ if is_extension => Origin::Library,
        (true, _) if base_name(path).contains_str(".so") => Origin::Library,
        (true, _) => Origin::Installed,
        (false, true) => Origin::Own,
        (false, false) if is_rust(&call.location.function) && !is_in_main_crate(call) => {
            Origin::OtherCrate
        }
        (false, false) => Origin::Unknown,
    })
}

fn directory(path: &[u8]) -> &[u8] {
    path.rfind_byte(b'/').map_or(&[], |slash| &path[..=slash])
}

/// Whether code with no source is better passed over for a caller that has some. It is if it was
/// linked into the caller's file, or is a library from outside the caller's tree. Plug-ins are not
/// named `lib*`, and their host is no better answer.
pub fn is_linked_by(code: &Library, caller: &Library) -> bool {
    let own = directory(&caller.path);
    let tree = directory(own.strip_suffix(b"/").unwrap_or(own));
    let tree = if tree == b"/" { own } else { tree };
    code == caller || base_name(&code.path).starts_with(b"lib") && !code.path.starts_with(tree)
}

/// Whether a system library is part of an installed program, as `libpython3.11.so` is of `python3`
/// and `postgresql/15/lib/plpgsql.so` of `postgres`.
pub fn is_part_of(library: &Library, program: &Library) -> bool {
    fn stem(name: &[u8]) -> Option<&[u8]> {
        let name = name.strip_prefix(b"lib").unwrap_or(name);
        let stem = &name[..name.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()];
        (stem.len() >= 3 && stem != b"usr" && stem != b"local").then_some(stem)
    }
    stem(base_name(&program.path)).is_some_and(|program| {
        let mut stems = library.path.split_str("/").filter_map(stem);
        stems.any(|stem| stem.starts_with(program) || program.starts_with(stem))
    })
}

/// The directory of the package that a source file is in.
pub fn package_of(file: &[u8]) -> &[u8] {
    file.rfind("/src/").map_or_else(|| directory(file), |end| &file[..=end])
}
