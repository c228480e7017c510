//! `struct`: values to and from C's binary layouts, as on a 64-bit little-endian server.

use mlua::{LuaString, MultiValue, Result, Value};

use crate::script::engine::native::{Args, Library, until_nul};
use crate::script::engine::number;

const MAX_INTEGER_SIZE: usize = 32;
const MAX_RESULTS: usize = 7900;

pub fn fill(library: &Library) -> Result<()> {
    library.add("pack", pack)?;
    library.add("unpack", unpack)?;
    library.add("size", size)
}

/// A format that is being read.
struct Format<'a> {
    args: &'a Args<'a>,
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

/// One option of a format.
struct Field {
    letter: u8,
    size: usize,
    padding: usize,
}

impl<'a> Format<'a> {
    fn new(args: &'a Args<'a>, text: &'a [u8]) -> Self {
        Self { args, rest: until_nul(text), big_endian: false, alignment: 1 }
    }

    /// The next option, for data that has come as far as `offset`.
    fn field(&mut self, offset: usize) -> Result<Option<Field>> {
        let Some(&letter) = self.rest.split_off_first() else { return Ok(None) };
        let size = match letter {
            b'b' | b'B' | b'x' => 1,
            b'h' | b'H' => 2,
            b'f' => 4,
            b'l' | b'L' | b'T' | b'd' => 8,
            b'c' => self.count(1)?,
            b'i' | b'I' => match self.count(4)? {
                size @ ..=MAX_INTEGER_SIZE => size,
                size => {
                    let problem = format!("integral size {size} is larger than limit of {MAX_INTEGER_SIZE}");
                    return Err(self.args.fail(problem));
                }
            },
            _ => 0,
        };
        let unit = if letter == b'c' { 1 } else { size.clamp(1, self.alignment) };
        Ok(Some(Field { letter, size, padding: (unit - (offset & (unit - 1))) & (unit - 1) }))
    }

    /// Follows an option that stands for no data.
    fn control(&mut self, letter: u8) -> Result<()> {
        match letter {
            b' ' => {}
            b'<' | b'>' => self.big_endian = letter == b'>',
            b'!' => match self.count(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(self.args.fail(format!("alignment {other} is not a power of 2"))),
            },
            _ => return Err(self.args.bad(1, &format!("invalid format option '{}'", char::from(letter)))),
        }
        Ok(())
    }

    fn count(&mut self, default: usize) -> Result<usize> {
        let (digits, rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        let count =
            digits.iter().try_fold(0i32, |sum, digit| sum.checked_mul(10)?.checked_add(i32::from(digit - b'0')));
        let count = count.ok_or_else(|| self.args.fail("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { count as usize })
    }

    /// Turns bytes in little-endian order into the format's, or back. `size` cuts them short or adds zeros.
    fn ordered(&self, bytes: &[u8], size: usize) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        bytes.resize(size, 0);
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }
}

fn is_integer(letter: u8) -> bool {
    b"bBhHlLTiI".contains(&letter)
}

fn pack(mut args: Args) -> Result<LuaString> {
    let (text, budget) = (args.string(1)?.as_bytes(), args.budget());
    // Redis reports the first missing argument as nil.
    args.values.push_back(Value::Nil);
    let (mut format, mut out, mut position) = (Format::new(&args, &text), Vec::new(), 1);
    while let Some(Field { letter, size, padding }) = format.field(out.len())? {
        budget.check(out.len())?;
        out.resize(out.len() + padding, 0);
        position += usize::from(is_integer(letter) || b"fdcs".contains(&letter));
        match letter {
            b'x' => out.push(0),
            b'f' => out.extend(format.ordered(&(args.number(position)? as f32).to_le_bytes(), size)),
            b'd' => out.extend(format.ordered(&args.number(position)?.to_le_bytes(), size)),
            b'c' | b's' => {
                let string = args.string(position)?.as_bytes();
                let wanted = string.get(..if size == 0 { string.len() } else { size });
                out.extend(wanted.ok_or_else(|| args.bad(position + 1, "string too short"))?);
                out.extend((letter == b's').then_some(0));
            }
            _ if is_integer(letter) => {
                out.extend(format.ordered(&unsigned(args.number(position)?).to_le_bytes(), size))
            }
            _ => format.control(letter)?,
        }
    }
    args.lua.create_string(out)
}

/// C's cast to `unsigned long` on x86-64.
fn unsigned(number: f64) -> u64 {
    let half = (1u64 << 63) as f64;
    if number >= half { number::truncate(number - half) as u64 ^ 1 << 63 } else { number::truncate(number) as u64 }
}

fn unpack(args: Args) -> Result<MultiValue> {
    let (text, data) = (args.string(1)?.as_bytes(), args.string(2)?.as_bytes());
    let start = (args.integer_or(3, 1)? as usize).checked_sub(1);
    let mut offset = start.ok_or_else(|| args.bad(3, "offset must be 1 or greater"))?;
    let (mut format, mut results) = (Format::new(&args, &text), MultiValue::new());
    let take = |offset: usize, size: usize| {
        data.get(offset..).and_then(|rest| rest.get(..size)).ok_or_else(|| args.bad(2, "data string too short"))
    };
    while let Some(Field { letter, mut size, padding }) = format.field(offset)? {
        offset = offset.saturating_add(padding);
        let bytes = take(offset, size)?;
        if results.len() == MAX_RESULTS {
            return Err(args.fail("stack overflow (too many results)"));
        }
        match letter {
            b'x' => {}
            b'c' => {
                if size == 0 {
                    let previous = args.lua.coerce_number(results.pop_back().unwrap_or_default())?;
                    size = unsigned(previous.ok_or_else(|| args.fail("format 'c0' needs a previous size"))?) as usize;
                }
                results.push_back(Value::String(args.lua.create_string(take(offset, size)?)?));
            }
            b's' => {
                let length =
                    memchr::memchr(0, &data[offset..]).ok_or_else(|| args.fail("unfinished string in data"))?;
                results.push_back(Value::String(args.lua.create_string(take(offset, length)?)?));
                size = length + 1;
            }
            _ if is_integer(letter) || b"fd".contains(&letter) => {
                results.push_back(Value::Number(read_number(letter, &format.ordered(bytes, size))));
            }
            _ => format.control(letter)?,
        }
        offset += size;
    }
    results.push_back(Value::Number(offset.wrapping_add(1) as i64 as f64));
    Ok(results)
}

fn read_number(letter: u8, little_endian: &[u8]) -> f64 {
    let bits = little_endian.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let sign = u64::MAX.wrapping_shl((little_endian.len() as u32 * 8).wrapping_sub(1));
    match letter {
        b'f' => f64::from(f32::from_bits(bits as u32)),
        b'd' => f64::from_bits(bits),
        b'A'..=b'Z' => bits as f64,
        _ => (if bits & sign == 0 { bits } else { bits | sign }) as i64 as f64,
    }
}

fn size(args: Args) -> Result<f64> {
    let text = args.string(1)?.as_bytes();
    let (mut format, mut total) = (Format::new(&args, &text), 0);
    while let Some(Field { letter, size, padding }) = format.field(total)? {
        match (letter, size) {
            (b's', _) => return Err(args.bad(1, "option 's' has no fixed size")),
            (b'c', 0) => return Err(args.bad(1, "option 'c0' has no fixed size")),
            _ if letter.is_ascii_alphanumeric() => total += padding + size,
            _ => format.control(letter)?,
        }
    }
    Ok(total as f64)
}
