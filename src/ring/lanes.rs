//! MD5 of several short inputs at once.
//!
//! One MD5 is a chain of 64 steps that each wait for the last, and is the largest cost of a pipelined command. Side by
//! side in vector registers, sixteen take little longer than one. The widest that the processor has are used.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x16};

use super::hash::{INITIAL_STATE, ONE_BLOCK};

pub const LANES: usize = 16;

/// RFC 1321's table: the fractions of |sin(1)| to |sin(64)|.
#[rustfmt::skip]
const SINES: [u32; 64] = [
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
];

/// The four words of each lane's digest.
pub struct Digests([[u32; LANES]; 4]);

impl Digests {
    /// As a big-endian number.
    #[inline]
    pub fn of(&self, lane: usize) -> u128 {
        self.0.iter().fold(0, |digest, word| digest << 32 | u128::from(word[lane].swap_bytes()))
    }
}

/// The digest of an input longer than [`ONE_BLOCK`] is meaningless.
pub fn md5(inputs: &[&[u8]]) -> Digests {
    let mut message = [[0; LANES]; 16];
    for (lane, input) in (0..LANES).zip(inputs).filter(|(_, input)| input.len() <= ONE_BLOCK) {
        let (words, rest) = input.as_chunks();
        message.iter_mut().zip(words).for_each(|(row, word)| row[lane] = u32::from_le_bytes(*word));
        message[words.len()][lane] = rest.iter().rfold(0x80, |word, &byte| word << 8 | u32::from(byte));
        message[14][lane] = input.len() as u32 * 8;
    }
    dispatch!(Level::new(), simd => compress(simd, &message))
}

#[inline(always)]
fn compress<S: Simd>(simd: S, message: &[[u32; LANES]; 16]) -> Digests {
    let [a, b, c, d] = INITIAL_STATE;
    let mut state = [u32x16::splat(simd, a), u32x16::splat(simd, b), u32x16::splat(simd, c), u32x16::splat(simd, d)];
    round::<0, S>(&mut state, message, [7, 12, 17, 22]);
    round::<1, S>(&mut state, message, [5, 9, 14, 20]);
    round::<2, S>(&mut state, message, [4, 11, 16, 23]);
    round::<3, S>(&mut state, message, [6, 10, 15, 21]);
    Digests([(state[0] + a).into(), (state[1] + b).into(), (state[2] + c).into(), (state[3] + d).into()])
}

/// Sixteen steps, which turn by the four amounts in turn.
#[inline(always)]
fn round<const ROUND: usize, S: Simd>(state: &mut [u32x16<S>; 4], message: &[[u32; LANES]; 16], turns: [u32; 4]) {
    let [mut a, mut b, mut c, mut d] = *state;
    for first in [0, 4, 8, 12] {
        a = step::<ROUND, S>(first, [a, b, c, d], message, turns[0]);
        d = step::<ROUND, S>(first + 1, [d, a, b, c], message, turns[1]);
        c = step::<ROUND, S>(first + 2, [c, d, a, b], message, turns[2]);
        b = step::<ROUND, S>(first + 3, [b, c, d, a], message, turns[3]);
    }
    *state = [a, b, c, d];
}

#[inline(always)]
fn step<const ROUND: usize, S: Simd>(
    index: usize,
    [a, b, c, d]: [u32x16<S>; 4],
    message: &[[u32; LANES]; 16],
    turn: u32,
) -> u32x16<S> {
    let (mixed, word) = match ROUND {
        0 => (d ^ (b & (c ^ d)), index),
        1 => (c ^ (d & (b ^ c)), 5 * index + 1),
        2 => (b ^ (c ^ d), 3 * index + 5),
        _ => (c ^ (b | !d), 7 * index),
    };
    let sum = a + u32x16::from_slice(a.simd, &message[word % 16]) + SINES[16 * ROUND + index] + mixed;
    b + ((sum << turn) | (sum >> (32 - turn)))
}

#[cfg(test)]
mod tests {
    use crate::ring::{Ring, Settings};

    #[test]
    fn keys_hashed_together_go_where_they_go_alone() {
        let ring = Ring::new(&Settings::default(), ["a", "b", "c", "d", "e"].map(|name| (name, 1))).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut keys: Vec<Vec<u8>> = (0..700).map(|index| (0..index % 70).map(|_| random.u8(..)).collect()).collect();
        keys.extend([b"rq:job".to_vec(), b"{tag}key".to_vec()]);
        let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
        for keys in (1..=super::LANES).flat_map(|count| keys.chunks(count)) {
            let alone: Vec<_> = keys.iter().map(|key| ring.locate(0, key)).collect();
            assert_eq!(ring.locate_several(0, keys)[..keys.len()], alone);
        }
        assert_eq!(super::md5(&[keys[55]; super::LANES]).of(3), crate::ring::hash::md5(keys[55]));
    }
}
