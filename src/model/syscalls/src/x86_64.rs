//! What depends on the processor.

/// What a seccomp filter sees as the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// Newer architectures have only the `*at` forms of these calls.
pub use libc::{SYS_access, SYS_readlink};
