//! Holds every hand-written size, offset and constant against the installed PCP.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use super::*;
use crate::{Code, Instance, Semantics, Units, pdu};

macro_rules! layout {
    ($facts:ident, sized $rust:ty = $c:literal $(, $field:ident = $member:literal)*) => {
        $facts.push((format!("sizeof({})", $c), size_of::<$rust>() as i64));
        layout!($facts, $rust = $c $(, $field = $member)*);
    };
    ($facts:ident, $rust:ty = $c:literal $(, $field:ident = $member:literal)*) => {
        $($facts.push((format!("offsetof({}, {})", $c, $member), offset_of!($rust, $field) as i64));)*
    };
}

/// C expressions, each with the value that this crate takes it to have.
#[rustfmt::skip]
fn facts() -> Vec<(String, i64)> {
    let mut facts = Vec::new();
    layout!(facts, sized Desc = "pmDesc", pmid = "pmid", kind = "type", indom = "indom",
        semantics = "sem", units = "units");
    layout!(facts, sized PmValue = "pmValue", inst = "inst", value = "value");
    layout!(facts, ValueSet = "pmValueSet", pmid = "pmid", numval = "numval", valfmt = "valfmt",
        vlist = "vlist");
    layout!(facts, PmResult = "pmResult", seconds = "timestamp", numpmid = "numpmid", vset = "vset");
    layout!(facts, sized InResult = "pmInResult", indom = "indom", numinst = "numinst",
        instlist = "instlist", namelist = "namelist");
    layout!(facts, sized InDomProfile = "pmInDomProfile", indom = "indom", state = "state",
        instances_len = "instances_len", instances = "instances");
    layout!(facts, sized Profile = "pmProfile", state = "state", profile_len = "profile_len",
        profile = "profile");
    layout!(facts, sized LabelSet = "pmLabelSet", inst = "inst", nlabels = "nlabels");
    layout!(facts, sized Interface = "pmdaInterface", domain = "domain", comm = "comm",
        status = "status", ext = "version.seven.ext", profile = "version.seven.profile",
        fetch = "version.seven.fetch", desc = "version.seven.desc",
        instance = "version.seven.instance", text = "version.seven.text",
        store = "version.seven.store", attribute = "version.seven.attribute",
        label = "version.seven.label");

    macro_rules! same_name {
        ($($name:ident),*) => { $(facts.push((stringify!($name).to_owned(), $name as i64));)* };
    }
    same_name!(PMDA_INTERFACE_7, PMDA_FLAG_AUTHORIZE, PMDA_ATTR_USERID, PM_VAL_INSITU, PM_VAL_SPTR,
        PM_PROFILE_INCLUDE, PM_TEXT_ONELINE, PM_TEXT_PMID, PM_LABEL_INDOM, PM_LABEL_CLUSTER,
        PM_LABEL_INSTANCES, PM_CONTEXT_HOST, PM_CONTEXT_ARCHIVE, PM_MAXERRMSGLEN);

    let signed = [
        ("PM_TYPE_32", Type::I32.0), ("PM_TYPE_U32", Type::U32.0), ("PM_TYPE_64", Type::I64.0),
        ("PM_TYPE_U64", Type::U64.0), ("PM_TYPE_FLOAT", Type::FLOAT.0),
        ("PM_TYPE_DOUBLE", Type::DOUBLE.0), ("PM_TYPE_STRING", Type::STRING.0),
        ("PM_SEM_COUNTER", Semantics::COUNTER.0), ("PM_SEM_INSTANT", Semantics::INSTANT.0),
        ("PM_SEM_DISCRETE", Semantics::DISCRETE.0), ("(int)PM_IN_NULL", Instance::NONE),
        ("PM_ERR_TEXT", Code::TEXT.0), ("PM_ERR_PMID", Code::PMID.0),
        ("PM_ERR_INDOM", Code::INDOM.0), ("PM_ERR_INST", Code::INST.0), ("PM_ERR_IPC", Code::IPC.0),
        ("PM_ERR_PERMISSION", Code::PERMISSION.0), ("PM_ERR_NOTCONN", Code::NOT_CONNECTED.0),
        ("PM_ERR_BADSTORE", Code::BAD_STORE.0), ("PM_ERR_EOL", Code::END_OF_ARCHIVE.0),
    ];
    let unsigned = [
        ("PM_ID_NULL", Pmid::NULL.0), ("PM_INDOM_NULL", InDom::NULL.0),
        ("pmID_build(484, 2049, 513)", Pmid::new(484, 2049, 513).0),
        ("pmInDom_build(484, 70000)", InDom::new(484, 70000).0),
        ("WORD(pmUnits, .dimCount = 1)", Units::COUNT.0),
        ("WORD(pmUnits, .dimSpace = 1, .scaleSpace = PM_SPACE_BYTE)", Units::BYTES.0),
        ("WORD(pmUnits, .dimTime = 1, .scaleTime = PM_TIME_USEC)", Units::MICROSECONDS.0),
        ("WORD(pmUnits, .dimTime = 1, .scaleTime = PM_TIME_SEC)", Units::SECONDS.0),
        ("WORD(pmUnits, .dimCount = 1, .dimTime = -1, .scaleTime = PM_TIME_SEC)",
            Units::COUNT_A_SECOND.0),
        ("WORD(pmUnits, .dimSpace = 1, .dimTime = -1, .scaleTime = PM_TIME_SEC)",
            Units::BYTES_A_SECOND.0),
        ("WORD(pmValueBlock, .vtype = PM_TYPE_U64, .vlen = PM_VAL_HDR_SIZE + 8)",
            block_header(Type::U64, 8)),
    ];
    facts.extend(signed.map(|(c, value)| (c.to_owned(), value.into())));
    facts.extend(unsigned.map(|(c, value)| (c.to_owned(), value.into())));
    // No installed header has the PDU types, but the library can name them.
    facts.extend(pdu::KINDS.iter().map(|kind| {
        (format!("strcmp(__pmPDUTypeStr({}), {:?})", kind.number, kind.name), 0)
    }));
    facts
}

#[test]
fn declarations_match_the_installed_headers() {
    let facts = facts();
    let mut source = String::from(
        "#include <stddef.h>\n#include <pcp/pmapi.h>\n#include <pcp/pmda.h>\n\
         #define WORD(T, ...) ((union { T fields; unsigned word; }){{__VA_ARGS__}}).word\n\
         const char *__pmPDUTypeStr(int);\nint main(void) {\n",
    );
    for (expression, _) in &facts {
        writeln!(source, "printf(\"%lld\\n\", (long long)({expression}));").unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("facts.c"), source + "}\n").unwrap();
    let mut compile = Command::new("cc");
    compile.args(["facts.c", "-o", "facts", "-lpcp"]).current_dir(&dir);
    assert!(compile.status().unwrap().success(), "this test needs the package libpcp-pmda3-dev");

    let output = Command::new(dir.path().join("facts")).output().unwrap().stdout;
    let found = String::from_utf8(output).unwrap();
    assert_eq!(found.lines().count(), facts.len());
    for ((expression, ours), theirs) in facts.iter().zip(found.lines()) {
        assert_eq!(ours.to_string(), theirs, "{expression}");
    }
}
