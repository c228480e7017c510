//! Redis's conversions between replies and Lua values.

use mlua::{IntoLua, Lua, LuaString, Result, Table, Value};

use super::dialect::Dialect;
use super::native::{Budget, MAX_NESTING, as_number, for_each, until_nul};
use super::number;
use crate::resp::{Frame, Protocol, write};

/// A node's reply as a script sees it.
pub fn to_lua(lua: &Lua, reply: Frame) -> Result<Value> {
    nested_to_lua(lua, reply, 0)
}

fn nested_to_lua(lua: &Lua, reply: Frame, depth: usize) -> Result<Value> {
    let text = || lua.create_string(reply.bytes().unwrap_or_default());
    let child = |item| nested_to_lua(lua, item, depth + 1);
    match reply.kind() {
        b'_' => Ok(Value::Nil),
        _ if reply.is_null() || depth > MAX_NESTING => Ok(Value::Boolean(false)),
        b':' => Ok(Value::Number(number::read(&reply.raw()[1..]).map_or(0.0, |(number, _)| number))),
        b'#' => Ok(Value::Boolean(reply.raw() == b"#t\r\n")),
        b'$' => text().map(Value::String),
        b'+' => single(lua, "ok", text()?),
        b'(' => single(lua, "big_number", text()?),
        b',' => single(lua, "double", reply.bytes().and_then(number::read).map_or(0.0, |(number, _)| number)),
        b'-' | b'!' => {
            let error = error_table(lua, reply.error().unwrap_or_default())?;
            error.raw_set("ignore_error_stats_update", true)?;
            Ok(Value::Table(error))
        }
        b'=' => {
            let format = reply.raw().splitn(2, |&byte| byte == b'\n').nth(1).and_then(|blob| blob.get(..3));
            let verbatim = lua.create_table()?;
            verbatim.raw_set("string", text()?)?;
            verbatim.raw_set("format", lua.create_string(format.unwrap_or_default())?)?;
            single(lua, "verbatim_string", verbatim)
        }
        b'%' => {
            let map = lua.create_table()?;
            reply.pairs().try_for_each(|(key, value)| map.raw_set(child(key)?, child(value)?))?;
            single(lua, "map", map)
        }
        b'~' => {
            let set = lua.create_table()?;
            reply.items().try_for_each(|member| set.raw_set(child(member)?, true))?;
            single(lua, "set", set)
        }
        _ => {
            let array = lua.create_table()?;
            reply.items().zip(1..).try_for_each(|(item, index)| array.raw_seti(index, child(item)?))?;
            Ok(Value::Table(array))
        }
    }
}

/// A table with one field.
pub fn single(lua: &Lua, field: &str, value: impl IntoLua) -> Result<Value> {
    let table = lua.create_table()?;
    table.raw_set(field, value)?;
    Ok(Value::Table(table))
}

/// `{err = text}`, where a text of one word gets the code `ERR`.
pub fn error_table(lua: &Lua, text: &[u8]) -> Result<Table> {
    let text = until_nul(text);
    let (code, message) = memchr::memchr(b' ', text).map_or((&b"ERR"[..], text), |at| (&text[..at], &text[at + 1..]));
    let table = lua.create_table()?;
    table.raw_set("err", lua.create_string([code, b" ", trim_line_ends(message)].concat())?)?;
    Ok(table)
}

fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// Writes what a script returned as the reply to its client.
pub struct ReplyWriter {
    pub client: Protocol,
    /// What the script last gave to `redis.setresp`.
    pub script: Protocol,
    pub dialect: Dialect,
    pub budget: Budget,
}

impl ReplyWriter {
    pub fn write(&self, value: &Value, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        self.budget.check(out.len())?;
        let resp3 = self.client == Protocol::Resp3;
        match value {
            _ if depth > MAX_NESTING => write::line(out, b'-', b"ERR reached lua stack limit"),
            Value::String(text) => write::bulk(out, &text.as_bytes()),
            Value::Boolean(truth) if self.script == Protocol::Resp3 && resp3 => {
                write::line(out, b'#', if *truth { b"t" } else { b"f" });
            }
            Value::Boolean(truth) if self.script == Protocol::Resp3 || *truth => write::int(out, i64::from(*truth)),
            Value::Integer(_) | Value::Number(_) => write::int(out, as_number(value).map_or(0, number::truncate)),
            Value::Table(table) => {
                if !self.scalar(table, out)? {
                    self.aggregate(table, depth + 1, out)?;
                }
            }
            _ => out.extend_from_slice(if resp3 { b"_\r\n" } else { b"$-1\r\n" }),
        }
        Ok(())
    }

    /// Writes a table that stands for a single value, and tells whether it was one.
    fn scalar(&self, table: &Table, out: &mut Vec<u8>) -> Result<bool> {
        let resp3 = self.client == Protocol::Resp3;
        let line_or_bulk = |out: &mut Vec<u8>, kind: u8, text: &[u8]| {
            if resp3 { write::line(out, kind, text) } else { write::bulk(out, text) }
        };
        if let Some(error) = string_field(table, "err")? {
            write::line(out, b'-', until_nul(&error.as_bytes()));
            // Redis drops the line ends that an error ends with.
            let error = error.as_bytes();
            let ends = until_nul(&error).iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            out.drain(out.len() - 2 - ends..out.len() - 2);
        } else if let Some(status) = string_field(table, "ok")? {
            write::line(out, b'+', until_nul(&status.as_bytes()));
        } else if let Some(double) = as_number(&table.raw_get("double")?) {
            let is_plain_nan = double.is_nan() && self.dialect.version >= [7, 2, 0];
            line_or_bulk(out, b',', self.dialect.number(if is_plain_nan { f64::NAN } else { double }).as_bytes());
        } else if let Some(digits) = string_field(table, "big_number")? {
            let blank = |&byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            line_or_bulk(out, b'(', &Vec::from_iter(digits.as_bytes().iter().map(blank)));
        } else if let Value::Table(verbatim) = table.raw_get("verbatim_string")?
            && let Some((format, text)) = string_field(&verbatim, "format")?.zip(string_field(&verbatim, "string")?)
        {
            let start = out.len();
            let format = [&[until_nul(&format.as_bytes()), b"   "].concat()[..3], b":"].concat();
            write::bulk(out, &[if resp3 { &format[..] } else { b"" }, &text.as_bytes()].concat());
            out[start] = if resp3 { b'=' } else { b'$' };
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn aggregate(&self, table: &Table, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let resp3 = self.client == Protocol::Resp3;
        let size = |table: &Table| table.pairs::<Value, Value>().count() as i64;
        if let Value::Table(map) = table.raw_get("map")? {
            write::header(out, if resp3 { b'%' } else { b'*' }, size(&map) * if resp3 { 1 } else { 2 });
            for_each(&map, |key, value| self.write(&key, depth, out).and_then(|()| self.write(&value, depth, out)))
        } else if let Value::Table(set) = table.raw_get("set")? {
            write::header(out, if resp3 { b'~' } else { b'*' }, size(&set));
            for_each(&set, |member, _: Value| self.write(&member, depth, out))
        } else {
            write::array(out, table.sequence_values::<Value>().count());
            table.sequence_values().try_for_each(|item| self.write(&item?, depth, out))
        }
    }
}

fn string_field(table: &Table, name: &str) -> Result<Option<LuaString>> {
    Ok(if let Value::String(text) = table.raw_get(name)? { Some(text) } else { None })
}
