//! The PMDA on ledgers and PDUs that the tests write themselves, most of them bad.

use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, fchown, symlink};

use ledger::layout::{self, Custom, Header};
use qa::puppet::{start_puppet, traced_puppet};
use qa::{NOBODY, Output, Pmcd, Scratch, require};
use resource::{Rule, Shape};
use rustix::fs::{FlockOperation, flock};

/// Publishes an edited copy of a real ledger, which this process holds until the file is dropped.
fn forge(scratch: &Scratch, real: &[u8], name: &str, edit: impl FnOnce(&File)) -> File {
    let draft = scratch.ledger_dir().join("draft");
    let file = File::create(&draft).unwrap();
    file.write_all_at(real, 0).unwrap();
    edit(&file);
    flock(&file, FlockOperation::LockExclusive).unwrap();
    fs::rename(draft, scratch.ledger_dir().join(format!("rtrace-{name}.ledger"))).unwrap();
    file
}

fn put(file: &File, offset: usize, bytes: impl AsRef<[u8]>) {
    file.write_all_at(bytes.as_ref(), offset as u64).unwrap();
}

#[test]
fn bad_ledgers_are_counted_and_disturb_nothing() {
    let scratch = Scratch::new();
    let (pmcd, command) = (Pmcd::start(&scratch), traced_puppet(&scratch));
    let _victim = start_puppet(&command, &["leak 20 56"]);
    let victim = scratch.ledgers().remove(0);
    let real = fs::read(&victim).unwrap();
    let mut good = start_puppet(&command, &["leak 1 56"]);
    assert_eq!(pmcd.single("rtrace.total.memory.alloc.count"), 21);

    let named = |name| scratch.ledger_dir().join(format!("rtrace-{name}.ledger"));
    File::options().write(true).open(&victim).unwrap().set_len(100).unwrap();
    scratch.command("mkfifo").arg(named("fifo")).succeed();
    symlink(scratch.write("target", &real), named("link")).unwrap();
    fs::create_dir(named("directory")).unwrap();
    let _held = [
        forge(&scratch, &[0xa5; 1 << 20], "noise", |_| {}),
        forge(&scratch, &real, "slots", |it| put(it, offset_of!(Header, status.slots), [0xff; 8])),
        forge(&scratch, &real, "empty", |it| it.set_len(0).unwrap()),
        forge(&scratch, &real, "huge", |it| it.set_len(1 << 40).unwrap()),
        forge(&scratch, &real, "newer", |it| put(it, offset_of!(Header, identity.version), [99])),
    ];

    good.order(&["leak 1 56"]);
    let only = (format!("{:06} puppet", good.pid()), "2".to_owned());
    assert_eq!(pmcd.values("rtrace.memory.live.count"), [only].into());
    assert_eq!(pmcd.single("rtrace.total.memory.alloc.count"), 22);
    for (fault, count) in
        [("not_a_file", 3), ("garbage", 2), ("truncated", 2), ("oversized", 1), ("version", 1)]
    {
        assert_eq!(pmcd.single(&format!("rtrace.pmda.rejected.{fault}")), count, "{fault}");
    }
}

#[test]
fn a_ledger_cannot_pose_as_another_process() {
    require!(qa::is_root(), "only root can make another user's file");
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let mut puppet = start_puppet(&traced_puppet(&scratch), &["leak 3 56"]);
    let real = fs::read(&scratch.ledgers()[0]).unwrap();
    puppet.order(&["leak 1 56"]);

    let _foreign = forge(&scratch, &real, "foreign", |it| fchown(it, Some(NOBODY), None).unwrap());
    assert_eq!(pmcd.values("rtrace.memory.live.count").len(), 1);
    assert_eq!(pmcd.single("rtrace.pmda.rejected.impostor"), 1);

    // These claim the puppet's pid, and count as the one process that really holds them.
    let _copies = ["first", "second"].map(|name| forge(&scratch, &real, name, |_| {}));
    assert_eq!(pmcd.of_process("rtrace.memory.live.count", puppet.pid()), Some(4));
    assert_eq!(pmcd.of_process("rtrace.memory.live.count", std::process::id()), Some(3));
    assert_eq!(pmcd.single("rtrace.pmda.unidentified"), 1);
}

#[test]
fn a_custom_resource_is_an_instance_with_the_figures_of_its_shape() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let _puppet = start_puppet(&traced_puppet(&scratch), &[]);
    let real = fs::read(&scratch.ledgers()[0]).unwrap();
    let declared = forge(&scratch, &real, "custom", |file| {
        let start = offset_of!(layout::LedgerMemory, customs);
        let shape = layout::encode_shape(Shape { rule: Rule::Plain, sized: false });
        put(file, offset_of!(Header, status.customs), [1]);
        put(file, start + offset_of!(Custom, name), "db conn");
        put(file, start + offset_of!(Custom, shape), shape.to_ne_bytes());
        put(file, start + offset_of!(Custom, totals.alloc.count), [9]);
        put(file, start + offset_of!(Custom, totals.free.count), [4]);
    });
    let own = format!("{:06}/db%20conn", std::process::id());
    assert_eq!(pmcd.number("rtrace.custom.live.count", &own), Some(5));
    assert_eq!(pmcd.number("rtrace.custom.live.bytes", &own), None);
    assert_eq!(pmcd.number("rtrace.program.custom.live.count", "puppet/db%20conn"), Some(5));
    drop(declared);
    qa::wait_for("its end", || pmcd.values("rtrace.custom.live.count").is_empty().then_some(()));
    assert_eq!(pmcd.number("rtrace.total.custom.live.count", "db%20conn"), Some(0));
    assert_eq!(pmcd.number("rtrace.total.custom.alloc.count", "db%20conn"), Some(9));
}

/// pmcd's half of the handshake, and then these words.
pub fn after_handshake(words: &[u32]) -> Vec<u8> {
    [20, 0x700c, 1, 1, 0x0102_0000].iter().chain(words).flat_map(|it| it.to_be_bytes()).collect()
}

/// Feeds the PMDA some PDUs and then what the command `then` prints. Its output is in hexadecimal.
fn feed(scratch: &Scratch, words: &[u32], then: &str) -> Output {
    scratch.write("pdus", after_handshake(words));
    let script = format!(
        "set -o pipefail; \"$0\" -l - < <(exec 2>&-; cat pdus; {then}) | od -An -v -tx1 | tr -d ' \n'"
    );
    scratch.shell(&script).arg(scratch.pmda()).output()
}

#[test]
#[ignore = "slow"]
fn a_short_or_oversized_pdu_ends_in_a_logged_error() {
    let scratch = Scratch::new();
    for (words, then, complaint) in [
        (&[8, 0x7003, 0][..], "", "its length is 8 bytes"),
        (&[0x7fff_ffff, 0x7003, 0], "", "its length is 2147483647 bytes"),
        (&[0xffff_fff0, 0x7003, 0], "", "its length is 4294967280 bytes"),
        (&[12, 0x7003, 0], "", "FETCH in only 12 bytes"),
        (&[12, 0x7001, 0], "", "RESULT in only 12 bytes"),
        (&[16], "", "ended or stalled after 4 bytes"),
        (&[40, 0x7003, 0, 0], "", "ended or stalled after 16 bytes"),
        (&[40, 0x7003, 0, 0], "sleep 600", "ended or stalled after 16 bytes"),
    ] {
        assert_eq!(feed(&scratch, words, then).says(complaint).status.code(), Some(1), "{words:?}");
    }
}

#[test]
fn the_pmda_carries_on_after_a_pdu_that_it_cannot_understand() {
    let scratch = Scratch::new();
    let describe = [16, 0x7004, 0, 484 << 22 | 1];
    for (words, complaint) in [
        (&[12, 0x7fff, 0][..], "unknown type 0x7fff"),
        (&[16, 5, 0, 0], "unknown type 0x5"),
        (&[12, 0, 0], "unknown type 0x0"),
        (&[32, 0x7003, 0, 0, 0, 0, 1_000_000, 0], "cannot decode FETCH"),
        (&[32, 0x7001, 0, 0, 0, 1_000_000, 0, 0], "cannot decode RESULT"),
        (&[32, 0x7006, 0, 484 << 22, 0, 0, 0, 1_000_000], "cannot decode INSTANCE_REQ"),
        (&[20, 0x700f, 0, 0, 1_000_000], "cannot decode PMNS_CHILD"),
        (&[20, 0x7010, 0, 0, 1_000_000], "cannot decode PMNS_TRAVERSE"),
    ] {
        let output = feed(&scratch, &[words, &describe].concat(), "");
        assert!(output.says(complaint).status.success(), "{output}");
        // The descriptor of 484.0.1: unsigned 64 bits, instance domain 484.0, a counter of bytes.
        assert!(output.stdout.ends_with("7900000100000003790000000000000110000000"), "{output}");
    }
}

#[test]
fn bad_stores_after_a_good_one_are_each_refused() {
    let good = [44, 0x7001, 0, 0, 0, 1, 484 << 22 | 1, 1, 0, 1, 9];
    let bad = [32, 0x7001, 0, 0, 0, 1_000_000, 0, 0];
    let output = feed(&Scratch::new(), &[&good[..], &bad.repeat(20)].concat(), "");
    assert!(output.says("cannot decode RESULT").status.success(), "{output}");
    // An ERROR with PM_ERR_IPC.
    assert!(output.stdout.ends_with(&"000000100000700000000000ffffcfb2".repeat(20)), "{output}");
}
