//! SORT, with its input and the keys that its patterns name brought to one node.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::inputs::{Input, delete, strings};
use super::reader::{Reader, Staged};
use crate::error::{Error, Result};
use crate::own_keys;
use crate::plan::sort::substitute;

/// What a key that is looked up costs: so many copies of its name in the commands that fetch it, and so many bytes more.
const LOOKUP_COPIES: usize = 4;
const LOOKUP_OVERHEAD: usize = 256;

pub async fn stage(reader: &Reader<'_>, patterns: &[usize]) -> Result<Staged> {
    let (command, key) = (reader.command, reader.command.arg(1));
    let stored = command.keys().nth(1);
    let home = reader.locate(stored.unwrap_or(key));
    let (mut sends, mut renamed, mut lookups, mut size) = (Vec::new(), patterns.to_vec(), BTreeSet::new(), 0);
    if !patterns.is_empty() {
        let elements = reader.ask(&[command.arg(0), key, b"BY", b"nosort"]).await?;
        for element in strings(elements.frame()) {
            for lookup in patterns.iter().filter_map(|&index| substitute(command.arg(index), element)) {
                size += LOOKUP_COPIES * lookup.0.len() + LOOKUP_OVERHEAD;
                if size > reader.limits.size {
                    return Err(reader.too_large());
                }
                // The input is no string or hash, and the proxy's own keys are nobody's to read.
                lookups.extend((lookup.0 != key && !own_keys::contains(&lookup.0)).then_some(lookup));
            }
        }
    }
    let copy = async |(key, field): &(Vec<u8>, Option<&[u8]>)| {
        let (scratch, field) = (reader.scratch(key), field.as_slice());
        let (get, set): (&[u8], &[u8]) = if field.is_empty() { (b"GET", b"SET") } else { (b"HGET", b"HSET") };
        match reader.ask(&[&[get, key], field].concat()).await {
            Ok(value) => {
                Ok(value.frame().bytes().map(|value| reader.aside(home, &[&[set, &scratch], field, &[value]].concat())))
            }
            Err(error) if error.node_said("WRONGTYPE") => Ok(None),
            Err(error) => Err::<_, Error>(error),
        }
    };
    sends.extend(try_join_all(lookups.iter().map(copy)).await?.into_iter().flatten());
    if reader.locate(key) != home {
        sends.extend(Input::measure(reader, &[key]).await?[0].copy(reader, home, None).await?);
        renamed.push(1);
    }
    let real = sends.len();
    sends.push(reader.on_copies(home, &renamed, stored.is_some())?);
    sends.extend(delete(reader, home, lookups.iter().map(|(key, _)| key.as_slice()).chain([key])));
    Ok(Staged { may_force: stored.is_none(), ..Staged::replying_as(sends, real) })
}
