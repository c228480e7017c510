//! The 128-bit hashes of points and tokens.

use md5::{Digest, Md5};

/// The longest input that fits one MD5 block with its padding: a 0x80 byte and an eight-byte length.
pub const ONE_BLOCK: usize = 55;
pub const INITIAL_STATE: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];

/// MD5, as a big-endian number.
#[inline]
pub fn md5(input: &[u8]) -> u128 {
    if input.len() > ONE_BLOCK {
        return u128::from_be_bytes(Md5::digest(input).into());
    }
    // Most keys are short, and padding them here skips the streaming hasher's buffering.
    let mut block = [0; 64];
    block[..input.len()].copy_from_slice(input);
    block[input.len()] = 0x80;
    block[56..].copy_from_slice(&(input.len() as u64 * 8).to_le_bytes());
    let mut state = INITIAL_STATE;
    md5::block_api::compress(&mut state, std::slice::from_ref(&block));
    state.iter().fold(0, |digest, word| digest << 32 | u128::from(word.swap_bytes()))
}

/// XXH3-128 with no seed.
#[inline]
pub fn xxh3(input: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_single_block_path_is_md5_at_every_length() {
        let input: Vec<u8> = (100..230).collect();
        for length in 0..input.len() {
            assert_eq!(md5(&input[..length]).to_be_bytes(), Md5::digest(&input[..length])[..], "{length} bytes");
        }
    }
}
