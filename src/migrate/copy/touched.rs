//! Which parts of a big key its writers have touched, so that only those are copied again.

use std::collections::HashSet;

use crate::resp::Request;

/// What a name costs in a set, beyond its bytes.
pub const ENTRY_OVERHEAD: usize = 64;

/// Past this, copying the key again is the smaller job.
const MAX_BYTES: usize = 32 << 20;

/// It may name more than was touched, and never less.
#[derive(Debug, Default)]
pub struct Touched {
    /// Fields, members, or the ids of deleted entries.
    pub members: HashSet<Vec<u8>>,
    /// The bounds of each `ZREMRANGEBYSCORE`.
    pub removed_scores: Vec<[Vec<u8>; 2]>,
    /// Members of a sorted set were removed without being named, most likely from its ends.
    pub removed_by_rank: bool,
    /// At least as many as the elements that were added.
    pub added: u64,
    /// Whether there was any write.
    pub any: bool,
    bytes: usize,
}

impl Touched {
    /// Notes a write to the key. Returns false if it cannot be followed, as when only its reply says what it changed.
    pub fn note(&mut self, request: Request) -> bool {
        let rest = request.args().skip(2);
        let (members, adds): (Vec<&[u8]>, bool) = match request.arg(0).to_ascii_lowercase().as_slice() {
            b"hset" | b"hmset" | b"hsetex" => (rest.rev().skip(1).step_by(2).collect(), true),
            b"hsetnx" | b"hincrby" | b"hincrbyfloat" => (rest.take(1).collect(), true),
            b"zadd" | b"zincrby" => (rest.rev().step_by(2).collect(), true),
            b"geoadd" => (rest.rev().step_by(3).collect(), true),
            b"sadd" => (rest.collect(), true),
            b"smove" => (rest.skip(1).collect(), true),
            b"hdel" | b"hgetdel" | b"hgetex" | b"hexpire" | b"hpexpire" | b"hexpireat" | b"hpexpireat"
            | b"hpersist" | b"srem" | b"zrem" | b"xdel" | b"xdelex" | b"xackdel" => (rest.collect(), false),
            b"zremrangebyscore" => {
                // One that the node refused would be refused by the target too.
                let bounds = [request.arg(2), request.arg(3)];
                if bounds.into_iter().all(is_score_bound) {
                    self.bytes += request.bytes().len() + ENTRY_OVERHEAD;
                    self.removed_scores.push(bounds.map(Vec::from));
                } else {
                    return false;
                }
                (Vec::new(), false)
            }
            b"zpopmin" | b"zpopmax" | b"bzpopmin" | b"bzpopmax" | b"zmpop" | b"bzmpop" | b"zremrangebyrank"
            | b"zremrangebylex" => {
                self.removed_by_rank = true;
                (Vec::new(), false)
            }
            // The ids of a stream say what is new in it. XGROUP CREATE may make the stream itself.
            b"xadd" | b"xgroup" => {
                self.added += 1;
                (Vec::new(), false)
            }
            // Expiries, trims and groups are read when the copy is finished.
            b"expire" | b"pexpire" | b"expireat" | b"pexpireat" | b"persist" | b"xtrim" | b"xreadgroup" | b"xack"
            | b"xnack" | b"xclaim" | b"xautoclaim" | b"xcfgset" | b"xidmprecord" => (Vec::new(), false),
            _ => return false,
        };
        self.any = true;
        self.added += if adds { members.len() as u64 } else { 0 };
        for member in members {
            if self.members.insert(member.into()) {
                self.bytes += member.len() + ENTRY_OVERHEAD;
            }
        }
        self.bytes <= MAX_BYTES
    }
}

fn is_score_bound(bound: &[u8]) -> bool {
    let number = str::from_utf8(bound.strip_prefix(b"(").unwrap_or(bound));
    number.is_ok_and(|number| number.parse::<f64>().is_ok_and(|number| !number.is_nan()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    fn touched(line: &str) -> Option<Touched> {
        let mut touched = Touched::default();
        touched.note(OwnedRequest::new(line.split(' ')).view()).then_some(touched)
    }

    #[test]
    fn the_members_of_a_write_are_found_whatever_its_options() {
        let writes = [
            "HSET k a 1 b 2",
            "hsetex k EX 5 FIELDS 2 a 1 b 2",
            "ZADD k GT CH 1 a 2 b",
            "GEOADD k NX 1 1 a 2 2 b",
            "HEXPIRE k 5 NX FIELDS 2 a b",
        ];
        for line in writes {
            let members = touched(line).unwrap().members;
            assert!(members.contains(&b"a"[..]) && members.contains(&b"b"[..]), "{line}");
        }
    }

    #[test]
    fn a_write_that_does_not_name_what_it_changes_cannot_be_followed() {
        for line in ["SPOP k", "ZREMRANGEBYSCORE k a b", "RENAME j k", "XSETID k 1"] {
            assert!(touched(line).is_none(), "{line}");
        }
        assert_eq!(touched("ZREMRANGEBYSCORE k -inf (5").unwrap().removed_scores.len(), 1);
    }
}
