//! twemproxy 0.5's twelve key hashes as they behave on x86, which is not always as their names promise.

use super::{KeyHash, hash};

const FNV_32: (u32, u32) = (0x811c_9dc5, 0x0100_0193);
/// The low halves of FNV's 64-bit constants, which are all that matter to a 32-bit result.
const FNV_64: (u32, u32) = (0x8422_2325, 0x1b3);

#[inline]
pub fn hash(key_hash: KeyHash, token: &[u8]) -> u32 {
    match key_hash {
        _ if token.is_empty() => 0,
        KeyHash::Fnv1a64 => fnv1a(FNV_64, token),
        KeyHash::Fnv1a32 => fnv1a(FNV_32, token),
        KeyHash::Fnv164 => fnv1(FNV_64, token),
        KeyHash::Fnv132 => fnv1(FNV_32, token),
        KeyHash::Md5 => ((hash::md5(token) >> 96) as u32).swap_bytes(),
        KeyHash::Crc16 => crc16(token),
        KeyHash::Crc32 => crc32fast::hash(token) >> 16 & 0x7fff,
        KeyHash::Crc32a => crc32fast::hash(token),
        KeyHash::Hsieh => hsieh(token),
        KeyHash::Jenkins => jenkins(token),
        KeyHash::Murmur => murmur(token),
        KeyHash::OneAtATime => one_at_a_time(token),
    }
}

/// A C `char` is signed on x86, and several of the hashes widen one.
fn signed(byte: u8) -> u32 {
    byte as i8 as u32
}

/// Up to four bytes, as a little-endian number.
fn word(bytes: &[u8]) -> u32 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))
}

fn fnv1a((basis, prime): (u32, u32), token: &[u8]) -> u32 {
    token.iter().fold(basis, |hash, &byte| (hash ^ signed(byte)).wrapping_mul(prime))
}

fn fnv1((basis, prime): (u32, u32), token: &[u8]) -> u32 {
    token.iter().fold(basis, |hash, &byte| hash.wrapping_mul(prime) ^ signed(byte))
}

/// CRC-16/XMODEM in a 32-bit register that is never masked, so earlier remainders stay in the top half.
fn crc16(token: &[u8]) -> u32 {
    token.iter().fold(0, |crc: u32, &byte| {
        // The remainder of one byte under x^16 + x^12 + x^5 + 1, without a table.
        let index = (crc >> 8) as u8 ^ byte;
        let folded = u16::from(index ^ index >> 4);
        crc << 8 ^ u32::from(folded << 12 ^ folded << 5 ^ folded)
    })
}

/// Paul Hsieh's SuperFastHash, started from zero and not from the length.
fn hsieh(token: &[u8]) -> u32 {
    let stir = |hash: u32, spread: u32, shift: u32| (hash ^ spread).wrapping_add((hash ^ spread) >> shift);
    let (blocks, tail) = token.as_chunks::<4>();
    let hash = blocks.iter().fold(0, |hash: u32, block| {
        let hash = hash.wrapping_add(word(&block[..2]));
        stir(hash, hash << 16 ^ word(&block[2..]) << 11, 11)
    });
    let summed = hash.wrapping_add(word(&tail[..tail.len().min(2)]));
    let hash = match *tail {
        [] => hash,
        [_] => stir(summed, summed << 10, 1),
        [_, _] => stir(summed, summed << 11, 17),
        [.., last] => stir(summed, summed << 16 ^ signed(last) << 18, 11),
    };
    [(3, 5), (4, 17), (25, 6)].into_iter().fold(hash, |hash, (left, right)| stir(hash, hash << left, right))
}

/// Bob Jenkins's lookup3, with the seed 13.
fn jenkins(token: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(token.len() as u32).wrapping_add(13); 3];
    for (index, block) in token.chunks(12).enumerate() {
        if index > 0 {
            for (step, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let [this, next, before] = [0, 1, 2].map(|offset| (step + offset) % 3);
                state[this] = state[this].wrapping_sub(state[before]) ^ state[before].rotate_left(turn);
                state[before] = state[before].wrapping_add(state[next]);
            }
        }
        state.iter_mut().zip(block.chunks(4)).for_each(|(sum, bytes)| *sum = sum.wrapping_add(word(bytes)));
    }
    for (step, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, before) = ((step + 2) % 3, state[(step + 1) % 3]);
        state[this] = (state[this] ^ before).wrapping_sub(before.rotate_left(turn));
    }
    state[2]
}

/// MurmurHash2, with a seed that is made from the length.
fn murmur(token: &[u8]) -> u32 {
    let scramble = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (length, (blocks, tail)) = (token.len() as u32, token.as_chunks::<4>());
    let hash = blocks.iter().fold(length.wrapping_mul(0xdead_beef) ^ length, |hash, block| {
        let block = scramble(word(block));
        scramble(hash) ^ scramble(block ^ block >> 24)
    });
    let hash = if tail.is_empty() { hash } else { scramble(hash ^ word(tail)) };
    let hash = scramble(hash ^ hash >> 13);
    hash ^ hash >> 15
}

/// Bob Jenkins's one-at-a-time hash.
fn one_at_a_time(token: &[u8]) -> u32 {
    let spread = |hash: u32, shift: u32| hash.wrapping_add(hash << shift);
    let hash = token.iter().fold(0, |hash: u32, &byte| {
        let hash = spread(hash.wrapping_add(signed(byte)), 10);
        hash ^ hash >> 6
    });
    let hash = spread(hash, 3);
    spread(hash ^ hash >> 11, 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values_come_out() {
        assert_eq!(hash(KeyHash::Fnv1a64, b"apple"), 1_488_911_807);
        assert_eq!(hash(KeyHash::Md5, b"apple"), 3_195_025_439);
        assert_eq!(hash(KeyHash::Crc16, b"123456789") & 0xffff, 0x31c3);
        assert!(KeyHash::NAMES.iter().all(|&(_, key_hash)| hash(key_hash, b"") == 0));
    }
}
