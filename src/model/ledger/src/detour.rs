//! What passes between the agent and `librtrace-detour.so`, which moves the first instructions of a
//! function elsewhere, so that a jump can take their place.

/// That library's file, beside the agent's. Its entry address is that of a [`Plan`].
pub const LIBRARY: &str = "librtrace-detour.so";
/// The most bytes that a jump and a trampoline have.
pub const JUMP_BYTES: usize = 5;
pub const TRAMPOLINE_BYTES: usize = 64;

/// A function to be diverted.
#[repr(C)]
pub struct Request {
    pub address: usize,
    pub size: usize,
    /// How many bytes follow it before a compiler would begin another.
    pub padding: usize,
    /// Where the trampoline will lie, and where the jump is to lead.
    pub trampoline: usize,
    pub stub: usize,
}

/// How to divert it.
#[repr(C)]
pub struct Detour {
    /// The address at which the jump goes, or 0 if the function cannot be diverted safely.
    pub address: usize,
    pub jump: [u8; JUMP_BYTES],
    /// Does what the function did: its first instructions, and a jump to the rest.
    pub trampoline: [u8; TRAMPOLINE_BYTES],
}

impl Detour {
    pub const REFUSED: Self =
        Self { address: 0, jump: [0; JUMP_BYTES], trampoline: [0; TRAMPOLINE_BYTES] };
}

/// It leaves the detour as it is for a refusal. It must be given the bytes that the request
/// describes, and only one thread may call it.
pub type Plan = unsafe extern "C" fn(&Request, code: *const u8, &mut Detour);
