//! SORT, with keys on several nodes. The proxy looks its patterns up, so a node is sent little but what is stored.

use std::cmp::Ordering;

use foldhash::HashMap;
use futures_util::future::try_join_all;

use super::inputs::{CHUNK, fill, strings};
use super::reader::{Reader, Staged};
use crate::error::{Result, Usage};
use crate::own_keys;
use crate::plan::sort::{Options, substitute};
use crate::resp::{Reply, Value};
use crate::script::read_number;

/// What a key that is looked up costs: so many copies of its name in the commands that fetch it, and so many bytes more.
const LOOKUP_COPIES: usize = 4;
const LOOKUP_OVERHEAD: usize = 256;

type Found = Option<Vec<u8>>;

pub async fn stage(reader: &Reader<'_>) -> Result<Staged> {
    let options = Options::of(reader.command)?;
    let elements = order(reader, &options).await?;
    let elements = Vec::from_iter(elements.iter().map(Vec::as_slice));
    let patterns = if options.gets.is_empty() { &[&b"#"[..]] } else { &options.gets[..] };
    let values = look_up(reader, patterns, &elements).await?;
    let Some(destination) = options.store else { return Ok(Staged::done(Value::array(values))) };

    let (home, scratch) = (reader.locate(destination), reader.scratch(b""));
    let values = Vec::from_iter(values.iter().map(|value| value.as_deref().unwrap_or_default()));
    let mut sends = fill(reader, home, b"RPUSH", &scratch, &values);
    let real = sends.len();
    sends.push(reader.write(home, &[b"SORT", &scratch, b"BY", b"nosort", b"STORE", destination]));
    sends.push(reader.aside(home, &[b"DEL", &scratch]));
    Ok(Staged::replying_as(sends, real))
}

/// The elements within the limit, in order.
async fn order(reader: &Reader<'_>, options: &Options<'_>) -> Result<Vec<Vec<u8>>> {
    let (name, key, stores) = (reader.command.arg(0), reader.command.arg(1), options.store.is_some());
    // What is stored must not depend on the node's locale, or on the chance order of a set.
    let is_loose_set = stores && options.keeps_order && reader.types([key].into_iter()).await?[0] == "set";
    let by = options.by.filter(|_| !options.keeps_order);
    let is_bytewise = is_loose_set || (stores && options.is_alpha && !options.keeps_order);
    let [first, count] = options.limit.unwrap_or([0, -1]);
    if by.is_none() && !is_bytewise {
        let limit = [first, count].map(|number| number.to_string());
        let mut args = vec![name, key, b"LIMIT", limit[0].as_bytes(), limit[1].as_bytes()];
        args.extend(options.is_alpha.then_some(&b"ALPHA"[..]));
        args.extend(options.is_descending.then_some(&b"DESC"[..]));
        args.extend(options.keeps_order.then_some([&b"BY"[..], b"nosort"]).into_iter().flatten());
        return Ok(strings(reader.ask(&args).await?.frame()).into_iter().map(Vec::from).collect());
    }

    let content = reader.ask(&[name, key, b"BY", b"nosort"]).await?;
    let elements = strings(content.frame());
    let weights = look_up(reader, &[by.unwrap_or(b"#")], &elements).await?;
    let sorted = |compare: &dyn Fn(usize, usize) -> Ordering| {
        let mut indexes = Vec::from_iter(0..elements.len());
        indexes.sort_by(|&one, &other| if options.is_descending { compare(other, one) } else { compare(one, other) });
        let limited = indexes.into_iter().skip(first.max(0) as usize).take(count.try_into().unwrap_or(usize::MAX));
        Ok(limited.map(|index| elements[index].to_vec()).collect())
    };
    if is_bytewise {
        sorted(&|one, other| weights[one].cmp(&weights[other]))
    } else if options.is_alpha {
        let mut words = Vec::from_iter(weights.iter().flatten().map(|weight| until_nul(weight)));
        words.sort_unstable();
        words.dedup();
        let ranks = HashMap::from_iter(collate(reader, words).await?.into_iter().zip(0..));
        let ranks = Vec::from_iter(weights.iter().map(|weight| ranks.get(until_nul(weight.as_ref()?))));
        sorted(&|one, other| ranks[one].cmp(&ranks[other]))
    } else {
        check_odd_weights(reader, &weights).await?;
        let scores = weights.iter().map(|weight| weight.as_deref().map_or(Some(0.0), score));
        let scores = scores.collect::<Option<Vec<_>>>().ok_or(Usage::SortWeight)?;
        sorted(&|one, other| scores[one].total_cmp(&scores[other]).then(elements[one].cmp(elements[other])))
    }
}

/// Servers differ in whether they read an empty weight, or one with a space in front or in hexadecimal.
async fn check_odd_weights(reader: &Reader<'_>, weights: &[Found]) -> Result<()> {
    let is_odd = |weight: &&[u8]| !str::from_utf8(weight).is_ok_and(|text| text.parse::<f64>().is_ok());
    let odd = Vec::from_iter(weights.iter().flatten().map(Vec::as_slice).filter(is_odd).take(CHUNK));
    if odd.is_empty() { Ok(()) } else { sort_on_node(reader, &odd, b"ASC").await.map(drop) }
}

/// Has the input's node sort a few words.
async fn sort_on_node(reader: &Reader<'_>, few: &[&[u8]], how: &[u8]) -> Result<Reply> {
    let (node, scratch) = (reader.locate(reader.command.arg(1)), reader.scratch(b""));
    let mut sends = fill(reader, node, b"RPUSH", &scratch, few);
    sends.extend([reader.aside(node, &[b"SORT", &scratch, how]), reader.aside(node, &[b"DEL", &scratch])]);
    Ok(reader.run_on_scratch(&sends).await?.swap_remove(sends.len() - 2))
}

/// Orders distinct words by the locale of the input's node, which is sent only a few at a time.
async fn collate<'w>(reader: &Reader<'_>, words: Vec<&'w [u8]>) -> Result<Vec<&'w [u8]>> {
    let sort = async |few: Vec<&'w [u8]>| {
        let (sorted, known) = (sort_on_node(reader, &few, b"ALPHA").await?, foldhash::HashSet::from_iter(few));
        Result::<_>::Ok(Vec::from_iter(strings(sorted.frame()).into_iter().filter_map(|word| known.get(word).copied())))
    };
    let (mut sorted, mut parts) = (Vec::new(), vec![words]);
    while let Some(mut part) = parts.pop() {
        if part.len() < CHUNK {
            sorted.extend(if part.len() > 1 { sort(part).await? } else { part });
            continue;
        }
        let (pivot, mut before, mut after) = (part.remove(part.len() / 2), Vec::new(), Vec::new());
        for piece in part.chunks(CHUNK - 1) {
            let (head, tail) = piece.split_at(piece.len() / 2);
            let mut piece = sort([head, &[pivot], tail].concat()).await?.into_iter();
            before.extend(piece.by_ref().take_while(|word| *word != pivot));
            after.extend(piece);
        }
        parts.extend([after, vec![pivot], before]);
    }
    Ok(sorted)
}

/// For each element, what each pattern gives.
async fn look_up(reader: &Reader<'_>, patterns: &[&[u8]], elements: &[&[u8]]) -> Result<Vec<Found>> {
    let pairs = || elements.iter().flat_map(|element| patterns.iter().map(move |pattern| (*pattern, *element)));
    let cost = |(pattern, element): (&[u8], &[u8])| match pattern {
        b"#" => element.len() + 1,
        _ => LOOKUP_COPIES * (pattern.len() + element.len()) + LOOKUP_OVERHEAD,
    };
    pairs().map(cost).try_fold(reader.limits.size, usize::checked_sub).ok_or_else(|| reader.too_large())?;
    let find = async |(pattern, element): (&[u8], &[u8])| {
        if pattern == b"#" {
            return Ok(Some(element.to_vec()));
        }
        // The proxy's own keys are nobody's to read.
        let Some((key, field)) = substitute(pattern, element).filter(|(key, _)| !own_keys::contains(key)) else {
            return Ok(None);
        };
        let name: &[u8] = if field.is_some() { b"HGET" } else { b"GET" };
        match reader.ask(&[&[name, &key], field.as_slice()].concat()).await {
            Err(error) if error.node_said("WRONGTYPE") => Ok(None),
            reply => reply.map(|value| value.frame().bytes().map(Vec::from)),
        }
    };
    try_join_all(pairs().map(find)).await
}

/// As Redis reads a weight.
fn score(weight: &[u8]) -> Option<f64> {
    let text = until_nul(weight);
    let digits = text.trim_ascii_start();
    let (number, length) = if text.is_empty() { (0.0, 0) } else { read_number(digits)? };
    let has_overflowed = number.is_infinite() && digits.iter().any(u8::is_ascii_digit);
    (length == digits.len() && !number.is_nan() && !has_overflowed).then_some(number + 0.0)
}

fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
