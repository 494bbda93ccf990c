//! A value that is written at the start of the program, and only read after that.

use core::cell::UnsafeCell;

#[repr(transparent)]
pub struct Once<T>(UnsafeCell<T>);

// SAFETY: `get_mut` requires that the value is not shared while it is written.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// No other reference to the value may exist. That holds for the thread that begins the
    /// program, until it has published the ledger.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn get_mut(&self) -> &mut T {
        // SAFETY: this is the only reference to the value.
        unsafe { &mut *self.0.get() }
    }

    pub fn get(&self) -> &T {
        // SAFETY: `get_mut` requires that its reference is the only one.
        unsafe { &*self.0.get() }
    }
}
