//! Programs and libraries whose program headers do not follow their ELF header.

use std::fs;
use std::path::Path;

use qa::years::sites;
use qa::{Cmd, LEAKS, Scratch};

const PAGE: usize = 4096;
const HEADER_BYTES: usize = 56;
const BUILD_ID: &str = "-Wl,--build-id=0xc0dec0dec0dec0de";

/// Copies the program headers to the end of a file and wipes the old ones. With `distance`, a new
/// segment maps them that far beyond the others, as patchelf's does.
fn move_headers(path: &Path, distance: Option<usize>) {
    let mut file = fs::read(path).unwrap();
    let word = |bytes: &[u8], at| usize::from_ne_bytes(*bytes[at..].first_chunk().unwrap());
    let old = word(&file, 32)..word(&file, 32) + usize::from(file[56]) * HEADER_BYTES;
    let mut headers: Vec<_> = file[old.clone()].chunks(HEADER_BYTES).map(Vec::from).collect();
    file[old].fill(0);
    let offset = file.len().next_multiple_of(PAGE) + PAGE;
    if let Some(distance) = distance {
        let last = headers.iter().rposition(|header| header[..4] == [1, 0, 0, 0]).unwrap();
        let address =
            (word(&headers[last], 16) + word(&headers[last], 40)).next_multiple_of(PAGE) + distance;
        let size = (headers.len() + 1) * HEADER_BYTES;
        // A readable `PT_LOAD`.
        let fields = [1 | 4 << 32, offset, address, address, size, size, PAGE];
        headers.insert(last + 1, fields.map(usize::to_ne_bytes).concat());
    }
    file[32..40].copy_from_slice(&offset.to_ne_bytes());
    file[56] = headers.len() as u8;
    file.resize(offset, 0);
    fs::write(path, [file, headers.concat()].concat()).unwrap();
}

/// Asserts what `codec.c` does, in the file with this name.
#[track_caller]
fn assert_one_leak(scratch: &Scratch, cmd: &Cmd, file: &str) {
    let check = scratch.report(&["check"], Some(cmd));
    assert_eq!(check.output.status.code(), Some(LEAKS), "{check}");
    check.only().has("memory", &[("lost.count", 1), ("lost.requested", 8 << 20)]);
    for report in [check, scratch.report(&["stat"], Some(cmd))] {
        let site = sites(&report, 0, "memory")[0];
        let (inner, outer) = (&site["stack"][0], &site["stack"][1]);
        assert!(inner["function"] == "open_codec" && outer["function"] == "main", "{site}");
        assert!(
            inner["module"].as_str().unwrap().ends_with(file) && site["truncated"] != true,
            "{site}"
        );
    }
    let _running = scratch.traced(cmd).env("RTRACE_SAMPLE_BYTES", "1").ready();
    let mut watcher = ledgers::Watcher::new(scratch.ledger_dir());
    watcher.update();
    let libraries = watcher.live().next().unwrap().libraries().unwrap();
    let library = libraries.iter().find(|library| library.path.ends_with(file.as_bytes()));
    assert_eq!(library.unwrap().build_id, [0xc0, 0xde].repeat(4));
}

fn assert_library_works(scratch: &Scratch, library: &Path) {
    let loading = scratch.program("stacks/codec.c", &["-DHOST"]).arg(library);
    assert_one_leak(scratch, &loading, "/codec.so");
    let flags = ["-DHOST", "-Wl,--no-as-needed", library.to_str().unwrap()];
    assert_one_leak(scratch, &scratch.program("stacks/codec.c", &flags), "/codec.so");
}

#[test]
fn a_library_has_its_headers_in_a_last_segment_or_in_none() {
    let scratch = Scratch::new();
    for distance in [Some(0), Some(1 << 20), None] {
        let library = scratch.compile("stacks/codec.c", "codec.so", &[BUILD_ID]);
        move_headers(&library, distance);
        assert_library_works(&scratch, &library);
    }
}

#[test]
#[ignore = "needs patchelf"]
fn a_library_and_a_program_have_been_through_patchelf() {
    let scratch = Scratch::new();
    let patch = |path: &Path| {
        for length in [5000, 20_000] {
            scratch
                .command("patchelf")
                .args(["--set-rpath", &"/x".repeat(length)])
                .arg(path)
                .succeed();
        }
    };
    let library = scratch.compile("stacks/codec.c", "codec.so", &[BUILD_ID]);
    patch(&library);
    assert_library_works(&scratch, &library);
    for position in ["-pie", "-no-pie"] {
        let program =
            scratch.compile("stacks/codec.c", "whole", &["-DHOST", "-DWHOLE", BUILD_ID, position]);
        patch(&program);
        assert_one_leak(&scratch, &scratch.command(program), "/whole");
    }
}
