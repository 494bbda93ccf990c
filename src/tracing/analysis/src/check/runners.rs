//! Finding the test that a stack belongs to.

use bstr::ByteSlice;
use symbols::SourceFrame;

use crate::{Site, SiteNames};

/// Parts of the names of the functions that call each test: in GoogleTest, Rust, GLib, Catch2,
/// doctest, Boost.Test, CMocka, Check, Unity and Qt Test.
const RUNNERS: [&str; 10] = [
    "testing::Test::Run",
    "test::__rust_begin_short_backtrace",
    "g_test_run_suite",
    "Catch::RunContext::invokeActiveTestCase",
    "doctest::Context::run",
    "boost::execution_monitor::",
    "_cmocka_run_group_tests",
    "srunner_run",
    "UnityDefaultTestRun",
    "QTest::qRun",
];
/// GoogleTest's helpers between its runner and a test.
const HELPERS: &str = "testing::internal::";

/// The name of the test, if a runner is on the stack: that of the outermost of the user's functions
/// that it has called.
pub fn test_of(names: &SiteNames, site: Site) -> Option<String> {
    let is_runner = |call: &SourceFrame| {
        RUNNERS.iter().chain([&HELPERS]).any(|it| call.location.function.contains_str(it))
            && !call.location.function.ends_with_str("TestBody()")
    };
    let calls = names.calls(site.stack);
    let stack: Vec<_> = names.catalog.source_stack(site.stack).skip(calls.inner()).collect();
    let inside = &stack[..stack.iter().position(is_runner)?];
    let own: Vec<_> = calls.line().into_iter().chain(calls.callers()).collect();
    let name = inside.iter().rfind(|call| own.contains(call))?.function_text();
    let name = name.split("::{").next().unwrap_or(&name);
    let of_googletest = name.split_once("_Test::TestBody").and_then(|it| it.0.rsplit("::").next());
    Some(of_googletest.map_or(name.into(), |it| it.replacen('_', ".", 1)))
}
