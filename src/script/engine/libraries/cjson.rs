//! `cjson`: its functions and its settings.

use std::cell::Cell;
use std::rc::Rc;

use mlua::{MultiValue, Result, Value};

pub use super::json_options::Options;
use super::{json_decode, json_encode};
use crate::script::engine::native::{Args, Library};

/// One argument of a function that reads or changes settings.
#[derive(Clone, Copy)]
struct Setting(fn(&mut Options) -> &mut i32, Kind);

#[derive(Clone, Copy)]
enum Kind {
    Words(&'static [&'static str]),
    Between(i32, i32),
}

const SWITCH: Kind = Kind::Words(&["off", "on"]);
const SETTINGS: [(&str, &[Setting]); 7] = [
    (
        "encode_sparse_array",
        &[
            Setting(|options| &mut options.sparse_convert, SWITCH),
            Setting(|options| &mut options.sparse_ratio, Kind::Between(0, i32::MAX)),
            Setting(|options| &mut options.sparse_safe, Kind::Between(0, i32::MAX)),
        ],
    ),
    ("encode_max_depth", &[Setting(|options| &mut options.encode_max_depth, Kind::Between(1, i32::MAX))]),
    ("decode_max_depth", &[Setting(|options| &mut options.decode_max_depth, Kind::Between(1, i32::MAX))]),
    ("encode_number_precision", &[Setting(|options| &mut options.number_precision, Kind::Between(1, 14))]),
    ("encode_keep_buffer", &[Setting(|options| &mut options.keep_buffer, SWITCH)]),
    (
        "encode_invalid_numbers",
        &[Setting(|options| &mut options.encode_invalid_numbers, Kind::Words(&["off", "on", "null"]))],
    ),
    ("decode_invalid_numbers", &[Setting(|options| &mut options.decode_invalid_numbers, SWITCH)]),
];

pub fn fill(library: &Library, options: &Rc<Cell<Options>>) -> Result<()> {
    let sole = |args: &Args| if args.len() == 1 { Ok(()) } else { Err(args.bad(1, "expected 1 argument")) };
    let (encoding, decoding) = (options.clone(), options.clone());
    library.add("encode", move |args| sole(&args).and_then(|()| json_encode::encode(&args, encoding.get())))?;
    library.add("decode", move |args| sole(&args).and_then(|()| json_decode::decode(&args, decoding.get())))?;
    for (name, settings) in SETTINGS {
        let options = options.clone();
        library.add(name, move |args| {
            if args.len() > settings.len() {
                return Err(args.bad(settings.len() + 1, "found too many arguments"));
            }
            let results = settings.iter().zip(1..).map(|(setting, position)| setting.apply(&args, position, &options));
            results.collect::<Result<MultiValue>>()
        })?;
    }
    library.add("new", |args| {
        let instance = args.library()?;
        fill(&instance, &Rc::default())?;
        Ok(instance.table)
    })?;
    library.table.raw_set("null", Value::NULL)?;
    library.table.raw_set("_NAME", "cjson")?;
    library.table.raw_set("_VERSION", "2.1.0")
}

impl Setting {
    /// Changes the setting unless its argument is nil, and returns it.
    fn apply(self, args: &Args, position: usize, options: &Cell<Options>) -> Result<Value> {
        let (Self(field, kind), mut changed) = (self, options.get());
        let setting = field(&mut changed);
        *setting = match (args.get(position), kind) {
            (Value::Nil, _) => *setting,
            (Value::Boolean(truth), Kind::Words(_)) => i32::from(*truth),
            (_, Kind::Words(words)) => {
                let word = args.string(position)?.to_string_lossy();
                let index = words.iter().position(|known| *known == word);
                index.ok_or_else(|| args.bad(position, &format!("invalid option '{word}'")))? as i32
            }
            (_, Kind::Between(low, high)) => match args.integer(position)? as i32 {
                number if (low..=high).contains(&number) => number,
                _ => return Err(args.bad(1, &format!("expected integer between {low} and {high}"))),
            },
        };
        let result = match (kind, *setting) {
            (Kind::Between(..), number) => Value::Number(number.into()),
            (Kind::Words(_), switch @ ..2) => Value::Boolean(switch == 1),
            (Kind::Words(words), index) => Value::String(args.lua.create_string(words[index as usize])?),
        };
        options.set(changed);
        Ok(result)
    }
}
