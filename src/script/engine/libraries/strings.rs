//! The functions of `string` that can run for long.

use std::ops::Range;

use mlua::{Function, IntoLuaMulti, LuaString, MultiValue, Result, Value};

use super::pattern::{Capture, Matcher};
use crate::script::engine::native::{Args, Library, caught, throw, type_name, until_nul};

/// Where `sandbox.lua`'s function that calls or indexes a replacement is kept.
pub const LOOK_UP: &str = "look up";

pub fn fill(library: &Library) -> Result<()> {
    library.add("find", |args| search(&args, true))?;
    library.add("match", |args| search(&args, false))?;
    library.add("gsub", substitute)?;
    library.add("rep", |args| {
        let (text, count) = (args.string(1)?.as_bytes(), (args.integer(2)? as i32).max(0) as usize);
        args.budget().check(text.len().saturating_mul(count))?;
        args.lua.create_string(text.repeat(count))
    })?;
    // One step of `gmatch`: where to go on from, and the captures.
    library.add("next_match", |args| {
        let (subject, pattern, budget) = (args.string(1)?.as_bytes(), args.string(2)?.as_bytes(), args.budget());
        let mut matcher = Matcher::new(&subject, &budget.control);
        let starts = args.integer(3)? as usize..subject.len() + 1;
        let Some(found) = first_match(&args, &mut matcher, until_nul(&pattern), starts)? else {
            return (subject.len() + 1).into_lua_multi(args.lua);
        };
        (found.end.max(found.start + 1), captures(&args, &matcher, Some(found))?).into_lua_multi(args.lua)
    })
}

fn search(args: &Args, wants_place: bool) -> Result<MultiValue> {
    let (subject, pattern) = (args.string(1)?.as_bytes(), args.string(2)?.as_bytes());
    let start = match args.integer_or(3, 1)? {
        from_end @ ..0 => subject.len().saturating_sub(from_end.unsigned_abs() as usize),
        position => (position as usize).saturating_sub(1).min(subject.len()),
    };
    let is_plain = || {
        !matches!(args.get(4), Value::Nil | Value::Boolean(false))
            || !until_nul(&pattern).iter().any(|byte| b"^$*+?.([%-".contains(byte))
    };
    if wants_place && is_plain() {
        return match memchr::memmem::find(&subject[start..], &pattern) {
            Some(at) => (start + at + 1, start + at + pattern.len()).into_lua_multi(args.lua),
            None => Value::Nil.into_lua_multi(args.lua),
        };
    }
    let ((is_anchored, pattern), budget) = (anchor(&pattern), args.budget());
    let mut matcher = Matcher::new(&subject, &budget.control);
    match first_match(args, &mut matcher, pattern, start..if is_anchored { start } else { subject.len() } + 1)? {
        Some(found) if wants_place => {
            (found.start + 1, found.end, captures(args, &matcher, None)?).into_lua_multi(args.lua)
        }
        Some(found) => captures(args, &matcher, Some(found)),
        None => Value::Nil.into_lua_multi(args.lua),
    }
}

fn substitute(args: Args) -> Result<(LuaString, i32)> {
    let (subject, pattern, budget) = (args.string(1)?.as_bytes(), args.string(2)?.as_bytes(), args.budget());
    let limit = args.integer_or(4, subject.len() as i64 + 1)? as i32;
    let template = args.lua.coerce_string(args.get(3).clone())?;
    if template.is_none() && !matches!(args.get(3), Value::Table(_) | Value::Function(_)) {
        return Err(args.bad(3, "string/function/table expected"));
    }
    let (is_anchored, pattern) = anchor(&pattern);
    let mut matcher = Matcher::new(&subject, &budget.control);
    let (mut out, mut copied, mut start, mut count) = (Vec::new(), 0, 0, 0);
    while count < limit
        && let Some(found) =
            first_match(&args, &mut matcher, pattern, start..if is_anchored { 0 } else { subject.len() } + 1)?
    {
        out.extend_from_slice(&subject[copied..found.start]);
        (copied, start, count) = (found.end, found.end.max(found.start + 1), count + 1);
        match &template {
            Some(template) => expand(&args, &matcher, found, &template.as_bytes(), &mut out)?,
            None => look_up(&args, &matcher, found, &mut out)?,
        }
        budget.check(out.len())?;
    }
    out.extend_from_slice(&subject[copied..]);
    Ok((args.lua.create_string(out)?, count))
}

fn expand(args: &Args, matcher: &Matcher, found: Range<usize>, mut template: &[u8], out: &mut Vec<u8>) -> Result<()> {
    while let Some(at) = memchr::memchr(b'%', template) {
        out.extend_from_slice(&template[..at]);
        match template.get(at + 1).copied().unwrap_or(0) {
            b'0' => out.extend_from_slice(&matcher.subject[found.clone()]),
            b'1' if matcher.captures.is_empty() => out.extend_from_slice(&matcher.subject[found.clone()]),
            digit @ b'1'..=b'9' => match matcher.captures.get(usize::from(digit - b'1')) {
                Some(&Capture::Text(start, end)) => out.extend_from_slice(&matcher.subject[start..end]),
                Some(Capture::Position(at)) => out.extend((at + 1).to_string().bytes()),
                Some(Capture::Open(_)) => return Err(args.fail("unfinished capture")),
                None => return Err(args.fail("invalid capture index")),
            },
            other => out.push(other),
        }
        args.budget().check(out.len())?;
        template = template.get(at + 2..).unwrap_or_default();
    }
    out.extend_from_slice(template);
    Ok(())
}

fn look_up(args: &Args, matcher: &Matcher, found: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
    let arguments = (args.get(3), captures(args, matcher, Some(found.clone()))?);
    match args.lua.named_registry_value::<Function>(LOOK_UP)?.call(arguments)? {
        (false, raised) => return Err(throw(args.lua, caught(args.lua, &args.budget(), raised)?)),
        (true, Value::Nil | Value::Boolean(false)) => out.extend_from_slice(&matcher.subject[found]),
        (true, value) => match args.lua.coerce_string(value.clone())? {
            Some(text) => out.extend_from_slice(&text.as_bytes()),
            None => return Err(args.fail(format!("invalid replacement value (a {})", type_name(&value)))),
        },
    }
    Ok(())
}

fn anchor(pattern: &[u8]) -> (bool, &[u8]) {
    until_nul(pattern).strip_prefix(b"^").map_or((false, until_nul(pattern)), |rest| (true, rest))
}

fn first_match(
    args: &Args,
    matcher: &mut Matcher,
    pattern: &[u8],
    starts: Range<usize>,
) -> Result<Option<Range<usize>>> {
    for start in starts {
        if let Some(end) = matcher.match_at(start, pattern).map_err(|problem| args.fail(problem))? {
            return Ok(Some(start..end));
        }
    }
    Ok(None)
}

/// `whole` stands in for the captures of a pattern that has none.
fn captures(args: &Args, matcher: &Matcher, whole: Option<Range<usize>>) -> Result<MultiValue> {
    let whole = whole.filter(|_| matcher.captures.is_empty()).map(|whole| Capture::Text(whole.start, whole.end));
    let value = |capture| match capture {
        Capture::Text(start, end) => args.lua.create_string(&matcher.subject[start..end]).map(Value::String),
        Capture::Position(at) => Ok(Value::Number((at + 1) as f64)),
        Capture::Open(_) => Err(args.fail("unfinished capture")),
    };
    matcher.captures.iter().copied().chain(whole).map(value).collect()
}
