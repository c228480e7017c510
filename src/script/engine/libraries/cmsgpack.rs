//! `cmsgpack`: MessagePack, less the binary and extension types, which Redis does not know.

use mlua::{LuaString, MultiValue, Result, Table, Value};

use crate::script::engine::native::{Args, Budget, Library, MAX_NESTING, as_number, for_each, throw};
use crate::script::engine::number;

/// A table that is nested more deeply than this is packed as nil.
const MAX_PACKED_NESTING: usize = 16;
const MAX_RESULTS: usize = 7900;

pub fn fill(library: &Library) -> Result<()> {
    library.add("pack", pack)?;
    library.add("unpack", |args| unpack(&args, 0, 0))?;
    library.add("unpack_one", |args| unpack(&args, 1, args.integer_or(2, 0)?))?;
    library.add("unpack_limit", |args| unpack(&args, args.integer(2)?, args.integer_or(3, 0)?))?;
    library.table.raw_set("_NAME", "cmsgpack")?;
    library.table.raw_set("_VERSION", "lua-cmsgpack 0.4.0")
}

fn pack(args: Args) -> Result<LuaString> {
    if args.len() == 0 {
        return Err(args.bad(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer { out: Vec::new(), budget: args.budget() };
    args.values.iter().try_for_each(|value| packer.value(value, 0))?;
    args.lua.create_string(packer.out)
}

struct Packer {
    out: Vec<u8>,
    budget: Budget,
}

impl Packer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.budget.check(self.out.len())?;
        match (value, as_number(value)) {
            (_, Some(number)) => self.number(number),
            (Value::Boolean(truth), _) => self.out.push(0xc2 + u8::from(*truth)),
            (Value::String(text), _) => {
                let text = text.as_bytes();
                match text.len() as u64 {
                    length @ ..32 => self.out.push(0xa0 + length as u8),
                    length @ ..256 => self.tagged(0xd9, length, 1),
                    length => self.long_length(0xda, length),
                }
                self.out.extend_from_slice(&text);
            }
            (Value::Table(table), _) if depth < MAX_PACKED_NESTING => self.table(table, depth + 1)?,
            _ => self.out.push(0xc0),
        }
        Ok(())
    }

    fn number(&mut self, number: f64) {
        let integer = number::truncate(number);
        if integer as f64 != number {
            return match number as f32 {
                single if f64::from(single) == number => self.tagged(0xca, single.to_bits().into(), 4),
                _ => self.tagged(0xcb, number.to_bits(), 8),
            };
        }
        if (-32..128).contains(&integer) {
            return self.out.push(integer as u8);
        }
        let (first_tag, bits) = if integer < 0 { (0xd0, (!integer).ilog2() + 2) } else { (0xcc, integer.ilog2() + 1) };
        let size = bits.div_ceil(8).next_power_of_two();
        self.tagged(first_tag + size.ilog2() as u8, integer as u64, size as usize);
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let (mut size, mut highest) = (0, 0.0f64);
        for_each(table, |key: Value, _: Value| {
            let index = as_number(&key).filter(|&index| index >= 1.0 && index.fract() == 0.0);
            (size, highest) = (size + 1, highest.max(index.unwrap_or(f64::INFINITY)));
            self.budget.check(0)
        })?;
        let is_array = highest == size as f64;
        match size {
            ..16 => self.out.push(if is_array { 0x90 } else { 0x80 } + size as u8),
            _ => self.long_length(if is_array { 0xdc } else { 0xde }, size),
        }
        if is_array {
            table.sequence_values().try_for_each(|item| self.value(&item?, depth))
        } else {
            for_each(table, |key, value| self.value(&key, depth).and_then(|()| self.value(&value, depth)))
        }
    }

    /// `tag` is that of a length in two bytes. The next is that of one in four.
    fn long_length(&mut self, tag: u8, length: u64) {
        if length < 1 << 16 { self.tagged(tag, length, 2) } else { self.tagged(tag + 1, length, 4) }
    }

    fn tagged(&mut self, tag: u8, bits: u64, size: usize) {
        self.out.push(tag);
        self.out.extend_from_slice(&bits.to_be_bytes()[8 - size..]);
    }
}

/// With a limit or an offset, the first result is the offset of what is left, or -1.
fn unpack(args: &Args, limit: i64, offset: i64) -> Result<MultiValue> {
    let input = args.string(1)?.as_bytes();
    let (shown, length) = (offset as i32, input.len());
    if offset < 0 || limit < 0 {
        return Err(args.fail(format!("Invalid request to unpack with offset of {shown} and limit of {length}.")));
    }
    let Some(rest) = input.get(offset as usize..) else {
        return Err(args.fail(format!("Start offset {shown} greater than input length {length}.")));
    };
    let wants_all = limit == 0 && offset == 0;
    let (mut unpacker, mut results) = (Unpacker { args, rest, budget: args.budget() }, MultiValue::new());
    while !unpacker.rest.is_empty() && (wants_all || (results.len() as i64) < limit) {
        if results.len() == MAX_RESULTS {
            return Err(unpacker.overflow());
        }
        results.push_back(unpacker.value(0)?);
    }
    if !wants_all {
        let left = unpacker.rest.len();
        results.push_front(Value::Number(if left == 0 { -1.0 } else { (length - left) as f64 }));
    }
    Ok(results)
}

struct Unpacker<'a> {
    args: &'a Args<'a>,
    rest: &'a [u8],
    budget: Budget,
}

impl<'a> Unpacker<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.budget.check(0)?;
        let tag = self.take(1)?[0];
        if depth > MAX_NESTING {
            return Err(self.overflow());
        }
        Ok(match tag {
            ..=0x7f | 0xe0.. => Value::Number(f64::from(tag as i8)),
            0xc0 => Value::Nil,
            0xc2 | 0xc3 => Value::Boolean(tag == 0xc3),
            0xca => Value::Number(f32::from_bits(self.bits(4)? as u32).into()),
            0xcb => Value::Number(f64::from_bits(self.bits(8)?)),
            0xcc..=0xcf => Value::Number(self.bits(1 << (tag - 0xcc))? as f64),
            0xd0..=0xd3 => {
                let size = 1 << (tag - 0xd0);
                let unused = 64 - 8 * size;
                Value::Number(((self.bits(size)? << unused) as i64 >> unused) as f64)
            }
            0xa0..=0xbf => self.string(u64::from(tag - 0xa0))?,
            0xd9..=0xdb => self.bits(1 << (tag - 0xd9)).and_then(|length| self.string(length))?,
            0x90..=0x9f => self.array(u64::from(tag - 0x90), depth + 1)?,
            0xdc | 0xdd => self.bits(2 << (tag - 0xdc)).and_then(|size| self.array(size, depth + 1))?,
            0x80..=0x8f => self.map(u64::from(tag - 0x80), depth + 1)?,
            0xde | 0xdf => self.bits(2 << (tag - 0xde)).and_then(|size| self.map(size, depth + 1))?,
            _ => return Err(self.args.fail("Bad data format in input.")),
        })
    }

    fn string(&mut self, length: u64) -> Result<Value> {
        self.args.lua.create_string(self.take(length as usize)?).map(Value::String)
    }

    fn array(&mut self, size: u64, depth: usize) -> Result<Value> {
        let table = self.args.lua.create_table()?;
        (1..=size).try_for_each(|index| table.raw_set(index, self.value(depth)?))?;
        Ok(Value::Table(table))
    }

    fn map(&mut self, size: u64, depth: usize) -> Result<Value> {
        let (lua, table) = (self.args.lua, self.args.lua.create_table()?);
        for _ in 0..size {
            let problem = match (self.value(depth)?, self.value(depth)?) {
                (Value::Nil, _) => "table index is nil",
                (Value::Number(key), _) if key.is_nan() => "table index is NaN",
                (key, value) => {
                    table.raw_set(key, value)?;
                    continue;
                }
            };
            return Err(throw(lua, Value::String(lua.create_string(problem)?)));
        }
        Ok(Value::Table(table))
    }

    fn bits(&mut self, size: usize) -> Result<u64> {
        Ok(self.take(size)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| self.args.fail("Missing bytes in input."))
    }

    fn overflow(&self) -> mlua::Error {
        self.args.fail("stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)")
    }
}
