//! The speed and memory of `sp-rtrace-postproc -lc`, on a million events in each old format.

use crate::Bench;
use crate::compare::{time_and_size, verdict};

const EVENTS: u64 = 1_000_000;
const LIVE: u64 = 1000;

/// Protocol 2.0, with 64 backtraces of 10 frames.
fn binary() -> Vec<u8> {
    let mut out = b"\xf0\x0e\x02\x00\x06x86_64\x00\x08\0\0\0".to_vec();
    let mut packet = |kind: &[u8], fields: &[&[u8]]| {
        let payload = fields.concat();
        out.extend([kind, &(payload.len() as u32).to_le_bytes(), &payload].concat());
    };
    let words =
        |words: &[u64]| words.iter().flat_map(|&at| (at as u32).to_le_bytes()).collect::<Vec<_>>();
    packet(b"RESR", &[&words(&[1, 0]), b"\x06\0memory\x06\0blocks"]);
    for event in 0..EVENTS {
        let is_release = event >= LIVE && event % 2 == 0;
        let slot = if event < LIVE { event } else { event / 2 % LIVE };
        let (kind, name, depth) =
            if is_release { (1, b"\x06\0free\0\0", 0) } else { (2, b"\x06\0malloc", 10) };
        let id = 0x5555_0000_0000 + 64 * slot;
        packet(
            b"CALL",
            &[&words(&[1, 0, 1 + event / 100, kind]), name, &words(&[48]), &id.to_le_bytes()],
        );
        let frames = (0..depth)
            .flat_map(|frame| (0x7f00_0000_0000 + slot % 64 * 4096 + frame).to_le_bytes());
        packet(b"BTRC", &[&words(&[depth]), &frames.collect::<Vec<_>>()]);
    }
    out
}

pub fn leaks(bench: &Bench) {
    let scratch = &bench.scratch;
    let postproc = scratch.command(scratch.installed("usr/bin/sp-rtrace-postproc"));
    scratch.write("binary", binary());
    scratch.write("text", postproc.clone().args(["-i", "binary"]).succeed().stdout);
    for format in ["binary", "text"] {
        let timed = postproc.clone().args(["-lc", "-i", format]);
        let (mut seconds, mut megabytes) = (f64::MAX, 0.0_f64);
        for _ in 0..bench.rounds.unwrap_or(7) {
            let (time, size, text) = time_and_size(bench, &timed);
            assert!(text.contains(&format!("# {LIVE} block(s) leaked")));
            (seconds, megabytes) = (seconds.min(time), megabytes.max(size));
        }
        let (time, memory) = (verdict("0.2", seconds < 0.2), verdict("50", megabytes < 50.0));
        println!("{format:7} {seconds:6.3} s  {time}  {megabytes:5.1} MB  {memory}");
    }
}
