//! The target's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub struct Memory(pub File);

impl Memory {
    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.read(address, size_of::<u64>())?.first_chunk()?))
    }

    /// The start of a C string.
    pub fn text(&self, address: u64) -> Vec<u8> {
        let mut bytes = vec![0; 256];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.into_iter().take(length).take_while(|&byte| byte != 0).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

pub fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn words_of(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}
