//! `cjson.encode`.

use mlua::{Error, LuaString, Result, Table, Value};

use super::json_options::Options;
use crate::script::engine::native::{Args, Budget, MAX_NESTING, as_number, for_each, type_name};
use crate::script::engine::number;

pub fn encode(args: &Args, options: Options) -> Result<LuaString> {
    let mut encoder = Encoder { args, options, budget: args.budget(), out: Vec::new() };
    encoder.value(args.get(1), 0)?;
    args.lua.create_string(encoder.out)
}

struct Encoder<'a> {
    args: &'a Args<'a>,
    options: Options,
    budget: Budget,
    out: Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.budget.check(self.out.len())?;
        match (value, as_number(value)) {
            (_, Some(number)) => self.number(number)?,
            (Value::String(text), _) => self.string(&text.as_bytes())?,
            (Value::Boolean(truth), _) => self.out.extend(if *truth { "true" } else { "false" }.bytes()),
            (Value::Table(table), _) => self.table(table, depth + 1)?,
            _ if value.is_nil() || value.is_null() => self.out.extend(b"null"),
            _ => return Err(self.refuse(type_name(value), "type not supported")),
        }
        Ok(())
    }

    fn number(&mut self, number: f64) -> Result<()> {
        let text = match (number.is_finite(), self.options.encode_invalid_numbers) {
            (false, 0) => return Err(self.refuse("number", "must not be NaN or Inf")),
            (false, 2) => "null".into(),
            _ if number.is_nan() => "nan".into(),
            _ => number::general(number, self.options.number_precision as usize),
        };
        self.out.extend(text.bytes());
        Ok(())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.out.push(b'"');
        for chunk in text.chunks(1 << 16) {
            self.budget.check(self.out.len())?;
            for &byte in chunk {
                match byte {
                    b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                    8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
                    ..32 | 127 => self.out.extend(format!("\\u{byte:04x}").bytes()),
                    _ => self.out.push(byte),
                }
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if depth > MAX_NESTING.min(self.options.encode_max_depth as usize) {
            return Err(self.args.fail(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let length = self.array_length(table)?;
        let (opener, closer) = if length > 0 { (b'[', b']') } else { (b'{', b'}') };
        self.out.push(opener);
        for index in 1..=length {
            self.value(&table.raw_get(index)?, depth)?;
            self.out.push(b',');
        }
        if length == 0 {
            for_each(table, |key, value| self.member(&key, &value, depth))?;
        }
        self.out.pop_if(|last| *last == b',');
        self.out.push(closer);
        Ok(())
    }

    fn member(&mut self, key: &Value, value: &Value, depth: usize) -> Result<()> {
        match (key, as_number(key)) {
            (Value::String(name), _) => self.string(&name.as_bytes())?,
            (_, Some(number)) => {
                self.out.push(b'"');
                self.number(number)?;
                self.out.push(b'"');
            }
            _ => return Err(self.refuse(type_name(key), "table key must be a number or string")),
        }
        self.out.push(b':');
        self.value(value, depth)?;
        self.out.push(b',');
        Ok(())
    }

    /// Zero for a table that is written as an object.
    fn array_length(&self, table: &Table) -> Result<i32> {
        let (mut items, mut highest) = (0i32, 0);
        for pair in table.pairs::<Value, Value>() {
            match as_number(&pair?.0) {
                // C's cast to `int`, on x86-64.
                Some(index) if index > f64::from(i32::MAX) && index.floor() == index => highest = i32::MIN,
                Some(index) if index >= 1.0 && index.floor() == index => highest = highest.max(index as i32),
                _ => return Ok(0),
            }
            items += 1;
        }
        let Options { sparse_ratio, sparse_safe, sparse_convert, .. } = self.options;
        if sparse_ratio == 0 || highest <= items.wrapping_mul(sparse_ratio).max(sparse_safe) {
            return Ok(highest.max(0));
        }
        if sparse_convert == 0 { Err(self.refuse("table", "excessively sparse array")) } else { Ok(0) }
    }

    fn refuse(&self, kind: &str, reason: &str) -> Error {
        self.args.fail(format!("Cannot serialise {kind}: {reason}"))
    }
}
