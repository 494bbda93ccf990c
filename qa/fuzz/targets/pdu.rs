//! Requests of pmcd, through the PMDA's loop, PCP's own library and the callbacks.
//!
//! The library serves once in a process, so one thread serves all inputs, and the PDUs that end
//! the loop by design are left out: those whose length is false or too short for their type.

#![no_main]

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use fuzz::{SEPARATOR, pieces};
use pcp::pdu::{self, Summary};
use pcp::pmda::{Agent, Client, Help, Subject, Values};
use pcp::{Code, Desc, InDom, Instance, Pmid, Semantics, Type, Units, Value};

const DOMAIN: u32 = 484;
const INDOM: InDom = InDom::new(DOMAIN, 0);
/// The metric that is asked for last. Its descriptor shows that the PMDA still answers.
const LAST: Pmid = Pmid::new(DOMAIN, 0xabc, 0);

/// Has a metric of each type.
struct Sample;

impl Agent for Sample {
    fn describe(&self, pmid: Pmid) -> Option<Desc> {
        let (kind, semantics, units) = (Type(pmid.item() as i32), Semantics::INSTANT, Units::NONE);
        (kind.0 <= Type::STRING.0).then_some(Desc { pmid, kind, indom: INDOM, semantics, units })
    }

    fn help(&self, _: Subject) -> Option<Help> {
        Some(Help { brief: "brief".into(), full: "full".into() })
    }

    fn labels(&self, _: Subject) -> Option<String> {
        Some(r#"{"a":1}"#.into())
    }

    fn instances(&mut self, _: Client, indom: InDom) -> Option<Vec<Instance>> {
        (indom == INDOM).then(|| [1, 2].map(|id| Instance { id, name: format!("{id} a") }).into())
    }

    fn instance_labels(&mut self, _: Client, _: InDom) -> Vec<(i32, String)> {
        vec![(1, r#"{"b":2}"#.into())]
    }

    fn refresh(&mut self, _: &[Pmid]) {}

    fn fetch(&self, _: Client, pmid: Pmid, values: &mut Values) {
        for instance in [1, 2] {
            match Type(pmid.item() as i32) {
                Type::STRING => values.text(instance, "text"),
                Type::DOUBLE => values.real(instance, 0.5),
                Type::I64 => values.signed(instance, -7),
                Type::U32 | Type::U64 => values.number(instance, 7),
                _ => {}
            }
        }
    }

    fn store(&mut self, client: Client, _: Pmid, _: i32, _: Value) -> Result<(), Code> {
        client.acts_for(1).then_some(()).ok_or(Code::PERMISSION)
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(3600)
    }

    fn work(&mut self) {}
}

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// Each is a PDU less its length.
fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let (pmid, indom) = (|item| Pmid::new(DOMAIN, 0, item).0, INDOM.0);
    let requests: [&[u32]; 15] = [
        &[0x700d, 1, 0, 1, pmid(0)],
        &[0x700f, 1, 0, 1, 0x6100_0000],
        &[0x7010, 1, 0, 1, 0x6100_0000],
        &[0x7011, 1, 11, 0x3100_0000],
        &[0x7002, 1, 0, 0, 1, 0, indom, 1, 1, 0, 2],
        &[0x7003, 1, 0, 0, 0, 3, pmid(1), pmid(5), pmid(6)],
        &[0x7004, 1, pmid(3)],
        &[0x7006, 1, indom, 0, 0, u32::MAX, 1, 0x3100_0000],
        &[0x7008, 1, pmid(0), 5],
        &[0x7012, 1, indom, 32],
        &[0x7001, 1, 0, 0, 1, pmid(1), 1, 0, 1, 9],
        &[0x7001, 1, 0, 0, 1, pmid(3), 1, 1, 1, 11, 0x0300_000c, 0, 9],
        &[0x7001, 1, 0, 0, 1, pmid(6), 1, 1, 1, 11, 0x0600_0006, 0x6100_0000],
        &[0x700e, 1, 2, 0, 1, 1, 0x6100_0000],
        &[pdu::ERROR, 1, Code::NOT_CONNECTED.0.cast_unsigned()],
    ];
    let each = requests.map(bytes_of);
    [each.join(SEPARATOR)].into_iter().chain(each)
}

fn framed(rest: &[u8]) -> Vec<u8> {
    [&(rest.len() as u32 + 4).to_be_bytes(), rest].concat()
}

static PMDA: LazyLock<UnixStream> = LazyLock::new(|| {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    rustix::stdio::dup2_stdin(&theirs).and_then(|()| rustix::stdio::dup2_stdout(&theirs)).unwrap();
    std::thread::spawn(|| {
        let ended = pcp::pmda::serve("sample", DOMAIN, &mut Sample, |_| {});
        panic!("the PMDA has stopped: {ended:?}");
    });
    ours.write_all(&framed(&bytes_of(&[pdu::CREDS, 1, 1, 0x0102_0000]))).unwrap();
    ours
});

fn exchange(bytes: &[u8]) {
    let is_whole = |pdu: &Vec<u8>| pdu.len() >= pdu::HEADER && !Summary::of(pdu).is_short();
    let is_last = |pdu: &[u8]| Summary::of(pdu).details[0] == i64::from(LAST.0);
    let requests = pieces(bytes).take(16).map(framed).filter(|pdu| is_whole(pdu) && !is_last(pdu));
    let last = framed(&bytes_of(&[0x7004, 0, LAST.0]));
    let mut pmda = &*PMDA;
    pmda.write_all(&requests.chain([last]).collect::<Vec<_>>().concat()).unwrap();
    loop {
        let mut reply = vec![0; pdu::HEADER];
        pmda.read_exact(&mut reply).unwrap();
        reply.resize(Summary::of(&reply).length as usize, 0);
        pmda.read_exact(&mut reply[pdu::HEADER..]).unwrap();
        if Summary::of(&reply).name() == "DESC" && is_last(&reply) {
            return;
        }
    }
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(seeds()), |bytes: &[u8]| exchange(bytes));
