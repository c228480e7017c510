//! `bit`: operations on 32-bit integers.

use mlua::Result;

use crate::script::engine::native::{Args, Library};

type Unary = fn(u32) -> u32;
type Operation = fn(u32, u32) -> u32;

pub fn fill(library: &Library) -> Result<()> {
    let unary: [(_, Unary); 3] = [("tobit", |bits| bits), ("bnot", |bits| !bits), ("bswap", u32::swap_bytes)];
    for (name, operation) in unary {
        library.add(name, move |args| Ok(operation(bits(&args, 1)?) as i32))?;
    }
    let folds: [(_, Operation); 3] = [("band", |a, b| a & b), ("bor", |a, b| a | b), ("bxor", |a, b| a ^ b)];
    for (name, operation) in folds {
        library.add(name, move |args| {
            let fold = |result, position| bits(&args, position).map(|bits| operation(result, bits));
            (2..=args.len()).rev().try_fold(bits(&args, 1)?, fold).map(|bits| bits as i32)
        })?;
    }
    let shifts: [(_, Operation); 5] = [
        ("lshift", u32::wrapping_shl),
        ("rshift", u32::wrapping_shr),
        ("arshift", |bits, by| (bits as i32).wrapping_shr(by) as u32),
        ("rol", u32::rotate_left),
        ("ror", u32::rotate_right),
    ];
    for (name, operation) in shifts {
        library.add(name, move |args| Ok(operation(bits(&args, 1)?, bits(&args, 2)?) as i32))?;
    }
    library.add("tohex", |args| {
        let (number, width) = (bits(&args, 1)?, if args.len() < 2 { 8 } else { bits(&args, 2)? as i32 });
        let digits = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
        Ok(digits[8 - width.unsigned_abs().min(8) as usize..].to_owned())
    })
}

/// Adding 2^52 + 2^51 rounds a number and leaves it, modulo 2^32, in the low bits of the sum.
fn bits(args: &Args, position: usize) -> Result<u32> {
    Ok((args.number(position)? + (3u64 << 51) as f64).to_bits() as u32)
}
