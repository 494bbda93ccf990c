//! Provider `pmdartrace`: the USDT probes of the PMDA.
//!
//! The binary that holds them must be linked with GNU ld, or SystemTap fires none.

// The provider has to stand at the crate's root, and its names may not hold `__`,
// which `usdt` turns into a dash that perf refuses.
#[usdt::provider]
mod pmdartrace {
    fn pdu_recv(kind: u32, fd: i32, length: u32, client: i32, first: i64, second: i64) {}
    fn pdu_xmit(kind: u32, fd: i32, length: u32, client: i32, first: i64, second: i64) {}
    fn client_new(client: i32) {}
    fn client_end(client: i32) {}
    fn process_new(pid: u32) {}
    fn process_end(pid: u32) {}
}

/// What the PDU probes say of a PDU.
#[derive(Clone, Copy, Debug)]
pub struct Pdu {
    /// Its type, as on the wire.
    pub kind: u32,
    /// The descriptor that it travels on.
    pub fd: i32,
    /// Its length in bytes.
    pub length: u32,
    /// pmcd's number for the client that it is about.
    pub client: i32,
    /// Two of its fields, chosen by its type.
    pub details: [i64; 2],
}

/// Fires `pmdartrace:pdu_recv`: a PDU came from pmcd.
pub fn pdu_recv(pdu: Pdu) {
    let Pdu { kind, fd, length, client, details } = pdu;
    pmdartrace::pdu_recv!(|| (kind, fd, length, client, details[0], details[1]));
}

/// Fires `pmdartrace:pdu_xmit`: a PDU is about to go to pmcd.
pub fn pdu_xmit(pdu: Pdu) {
    let Pdu { kind, fd, length, client, details } = pdu;
    pmdartrace::pdu_xmit!(|| (kind, fd, length, client, details[0], details[1]));
}

/// Fires `pmdartrace:client_new`: the PMDA first heard of a client of pmcd.
pub fn client_new(client: i32) {
    pmdartrace::client_new!(|| client);
}

/// Fires `pmdartrace:client_end`: that client left.
pub fn client_end(client: i32) {
    pmdartrace::client_end!(|| client);
}

/// Fires `pmdartrace:process_new`: the PMDA found the ledger of a process image.
pub fn process_new(pid: u32) {
    pmdartrace::process_new!(|| pid);
}

/// Fires `pmdartrace:process_end`: that image ended, by exit or by exec.
pub fn process_end(pid: u32) {
    pmdartrace::process_end!(|| pid);
}
