//! Leaks as many boxes as its argument says, on another thread, and unwinds from a panic.

fn main() {
    let count: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let leak = move || (0..count).map(|n| *std::hint::black_box(Box::leak(Box::new(n)))).sum();
    let sum: u64 = std::thread::spawn(leak).join().unwrap();
    let caught = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err();
    println!("{sum} {caught}");
}
