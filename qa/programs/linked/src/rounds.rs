// Each of as many rounds as the argument says makes six allocations and four releases. Of the two
// blocks that stay, one is lost and one is libc's.

use std::hint::black_box;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[repr(align(256))]
struct Aligned(#[allow(dead_code)] u8);

extern "C" {
    fn malloc(size: usize) -> *mut *mut u8;
}

static CHAIN: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());

#[inline(never)]
fn lose() {
    std::mem::forget(black_box(vec![7u8; 1024])); /* lose */
}

fn round() {
    drop(black_box(Box::new(Aligned(1))));
    drop(black_box(vec![0u8; 5000]));
    let mut grown = black_box(Vec::<u8>::with_capacity(10));
    grown.reserve_exact(100_000);
    drop(black_box(grown));
    lose();
    // SAFETY: the block has room for a pointer.
    unsafe {
        let link = black_box(malloc(24));
        link.write(CHAIN.swap(link.cast(), Relaxed));
    }
}

fn main() {
    let rounds: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    std::thread::spawn(move || (0..rounds).for_each(|_| round())).join().unwrap();
}
