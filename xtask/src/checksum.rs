//! Digests in hexadecimal, as release pages and OCI images give them.

use aws_lc_rs::digest::{Algorithm, SHA256, SHA512, digest};

pub fn sha256(bytes: &[u8]) -> String {
    hex_digest(&SHA256, bytes)
}

pub fn sha512(bytes: &[u8]) -> String {
    hex_digest(&SHA512, bytes)
}

fn hex_digest(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
