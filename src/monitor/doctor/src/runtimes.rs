//! The flags without which the frames of a JIT compiler cannot be followed or named.

use std::os::unix::ffi::OsStrExt;

use processes::HostPid;
use text::base_name;

use crate::Finding;

struct Runtime {
    /// The names of its program and its library, less any version.
    files: &'static [&'static str],
    /// The variables from which it takes more flags.
    variables: &'static [&'static str],
    /// Each flag, the words to add for it, and what is lost without it.
    flags: [(&'static str, &'static str, &'static str); 2],
}

const RUNTIMES: [Runtime; 2] = [
    Runtime {
        files: &["node", "nodejs", "libnode.so"],
        variables: &["NODE_OPTIONS"],
        flags: [
            ("--perf-basic-prof", "--perf-basic-prof", "JavaScript frames have no names"),
            (
                "--interpreted-frames-native-stack",
                "--interpreted-frames-native-stack",
                "functions that have not been compiled yet have no frames of their own",
            ),
        ],
    },
    Runtime {
        files: &["libjvm.so"],
        variables: &["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"],
        flags: [
            (
                "-XX:+PreserveFramePointer",
                "-XX:+PreserveFramePointer",
                "stacks end at the first compiled Java method",
            ),
            (
                "-XX:+DumpPerfMapAtExit",
                "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
                "Java frames have names only after `jcmd PID Compiler.perfmap`",
            ),
        ],
    },
];

pub fn missing_flags(process: HostPid) -> Vec<Finding> {
    let maps = process.maps().unwrap_or_default();
    let is_its = |runtime: &&Runtime| {
        let is_file = |name: &[u8], file: &str| {
            matches!(name.strip_prefix(file.as_bytes()), Some([] | [b'.', ..]))
        };
        maps.iter().any(|it| runtime.files.iter().any(|file| is_file(base_name(it.path()), file)))
    };
    let findings = |runtime: &'static Runtime| {
        let variables = runtime.variables.iter().filter_map(|name| process.variable(name));
        let mut given = process.command_line();
        variables.for_each(|value| given.extend([b" ", value.as_bytes()].concat()));
        // node takes either sign within a flag.
        let given = String::from_utf8_lossy(&given).replace('_', "-");
        runtime.flags.iter().filter(move |(flag, ..)| !given.contains(flag)).map(
            |(flag, words, loss)| {
                Finding::note(format!("without {flag}, {loss}"), format!("restart it with {words}"))
            },
        )
    };
    RUNTIMES.iter().filter(is_its).flat_map(findings).collect()
}
