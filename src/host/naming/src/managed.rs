//! Whose code is whose in a stack that has frames of Python or of a JIT compiler.
//!
//! There the native code is mostly the runtime's, wherever it was installed.

use std::num::NonZeroU16;

use bstr::ByteSlice;
use symbols::{FrameKind, Library, SourceFrame};
use text::base_name;

use crate::choice::Judged;
use crate::origin::{self, Origin};

/// Packages that run a program, and are not it: servers, frameworks, test runners and the like.
#[rustfmt::skip]
const HOSTS: &[&str] = &[
    "gunicorn", "uvicorn", "hypercorn", "daphne", "granian", "waitress", "cheroot", "gevent", "eventlet",
    "flask", "werkzeug", "django", "asgiref", "rest_framework", "starlette", "fastapi", "anyio", "aiohttp",
    "tornado", "twisted", "celery", "billiard", "kombu", "rq", "dramatiq", "click", "typer", "pytest",
    "_pytest", "pluggy", "coverage", "sentry_sdk", "ddtrace", "opentelemetry", "pkg_resources",
];
/// The directories of CPython's own sources.
const INTERPRETER_SOURCES: [&str; 6] =
    ["Objects/", "Python/", "Modules/", "Include/", "Parser/", "Programs/"];

fn is_python(call: &SourceFrame) -> bool {
    call.kind == FrameKind::Python
}

/// Whether it is code from a string, such as that of `python -c` or a dataclass's methods.
fn has_no_file(call: &SourceFrame) -> bool {
    call.location.file.starts_with(b"<") && !call.location.file.starts_with(b"<frozen ")
}

pub fn find_package(call: &SourceFrame) -> Option<NonZeroU16> {
    let file = &call.location.file;
    let (_, rest) = is_python(call).then(|| file.rsplit_once_str("-packages/"))??;
    NonZeroU16::new((file.len() - rest.len()).try_into().ok()?)
}

/// The installed package that a file is in.
fn package<'a>((call, evidence): &Judged<'a>) -> Option<&'a [u8]> {
    let rest = call.location.file.get(evidence.package?.get().into()..)?;
    rest.split(|&byte| byte == b'/').next()
}

/// The evaluator is the native caller of every run of Python frames.
fn interpreter<'a>(calls: &[Judged<'a>]) -> Option<&'a Library> {
    calls.windows(2).filter(|pair| is_python(&pair[0].0)).find_map(|pair| pair[1].0.library)
}

/// A program that has CPython linked in has its own code in the same file.
fn is_interpreters(interpreter: &Library) -> impl Fn(&SourceFrame) -> bool {
    let name = base_name(&interpreter.path);
    let is_alone = name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python");
    move |call| {
        let file = &call.location.file;
        call.library.is_some_and(|it| std::ptr::eq(it, interpreter) || it == interpreter)
            && (is_alone
                || file.is_empty()
                || INTERPRETER_SOURCES.iter().any(|it| file.contains_str(it)))
    }
}

/// Whether the outermost frame only starts the others: a script such as pip puts beside an installed
/// package, or the string with which `multiprocessing` starts a worker.
fn is_launcher(outermost: &SourceFrame, inner: &[Judged]) -> bool {
    let file = &outermost.location.file;
    let mut files = inner
        .iter()
        .rev()
        .filter(|(call, _)| is_python(call))
        .map(|judged| (&judged.0.location.file, package(judged)));
    let prefix = file.strip_suffix(base_name(file)).and_then(|it| it.strip_suffix(b"bin/"));
    match prefix.filter(|_| !file.ends_with(b".py")) {
        Some(prefix) => files.any(|(file, package)| {
            package.is_some() && file.starts_with(&[prefix, b"lib"].concat())
        }),
        None => {
            has_no_file(outermost)
                && files.next().is_some_and(|(file, _)| file.contains_str("/multiprocessing/"))
        }
    }
}

/// Corrects the evidence of single calls by that of the whole stack. What the user has marked stays.
pub fn weigh(calls: &mut [Judged]) {
    if calls.iter().all(|(call, _)| call.kind == FrameKind::Native) {
        return;
    }
    let is_interpreters = interpreter(calls).map(is_interpreters);
    let outermost = calls.iter().rposition(|(call, _)| is_python(call));
    let is_from_string = outermost.is_some_and(|index| has_no_file(&calls[index].0));
    let launcher = outermost.filter(|&index| is_launcher(&calls[index].0, &calls[..index]));
    let has_names = outermost.is_some()
        || calls
            .iter()
            .any(|(call, it)| call.kind == FrameKind::Jit && it.origin != Origin::Runtime);
    for (index, (call, evidence)) in calls.iter_mut().enumerate().filter(|(_, it)| !it.1.is_marked)
    {
        evidence.origin = match evidence.origin {
            _ if is_interpreters.as_ref().is_some_and(|test| test(call)) => Origin::Interpreter,
            _ if Some(index) == launcher => Origin::Runtime,
            _ if is_python(call) && has_no_file(call) && is_from_string => Origin::Unknown,
            Origin::Unknown | Origin::OtherCrate | Origin::Installed if has_names => {
                Origin::Library
            }
            origin => origin,
        };
    }
    if calls.iter().all(|(_, evidence)| evidence.origin != Origin::Own) {
        let is_program = |name: &&[u8]| HOSTS.iter().all(|host| host.as_bytes() != *name);
        let program = calls.iter().rev().find_map(|judged| package(judged).filter(is_program));
        for judged in calls.iter_mut().filter(|(_, evidence)| !evidence.is_marked) {
            if program.is_some() && package(judged) == program {
                judged.1.origin = Origin::Installed;
            }
        }
    }
}

/// The origin of a call that is not native, by itself.
pub fn origin_of(call: &SourceFrame) -> Origin {
    let (function, file) = (&call.location.function, &call.location.file);
    // Under `-X perf` each Python frame has a trampoline too.
    if call.kind == FrameKind::Jit && function.starts_with(b"py::") {
        return Origin::Interpreter;
    }
    let is_standard = match call.kind {
        FrameKind::Python => {
            let is_prefix =
                |it: &str| file.split_once_str(it).is_some_and(|it| it.1.starts_with(b"3"));
            file.is_empty()
                || file.starts_with(b"<frozen ")
                || ["/lib/python", "/lib64/python"].into_iter().any(is_prefix)
        }
        _ if file.is_empty() => {
            let java = ["java.", "javax.", "jdk.", "sun.", "com.sun."];
            !function.contains(&b'.')
                || function.contains(&b' ')
                || java.iter().any(|it| function.starts_with(it.as_bytes()))
        }
        _ => file.starts_with(b"node:"),
    };
    match origin::of_source(call) {
        Some(Origin::Library) => Origin::Library,
        _ if is_standard => Origin::Runtime,
        _ if has_no_file(call) => Origin::Library,
        _ => Origin::Own,
    }
}
