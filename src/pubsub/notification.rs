//! Which key a keyspace notification is about.

use memchr::memmem;

use crate::resp::parse_int;

/// The database and the key, if the message is a notification.
pub fn subject<'a>(channel: &'a [u8], payload: &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (family, rest) = cut(channel.strip_prefix(b"__")?, b"@")?;
    let (db, rest) = cut(rest, b"__:")?;
    // Those that also name a hash's fields came with Redis 8.8.
    let key = match family {
        b"keyspace" | b"subkeyspace" => rest,
        b"keyevent" => payload,
        b"subkeyspaceitem" => cut(rest, b"\n")?.0,
        b"subkeyspaceevent" => cut(rest, b"|")?.1,
        b"subkeyevent" => {
            let (len, rest) = cut(payload, b":")?;
            rest.get(..parse_int(len)?.try_into().ok()?)?
        }
        _ => return None,
    };
    Some((parse_int(db)?.try_into().ok()?, key))
}

/// Whether a notification says that its key has expired.
pub fn is_expiry(channel: &[u8], payload: &[u8]) -> bool {
    (channel.starts_with(b"__keyspace@") && payload == b"expired")
        || (channel.starts_with(b"__keyevent@") && channel.ends_with(b"__:expired"))
}

/// Whether a server before Redis 7.2 sends a client the messages that this command causes ahead of its reply.
pub fn precedes_reply(command: &str) -> bool {
    const REPLY_FIRST: &str = "bitfield blmpop blpop brpop bzmpop bzpopmax bzpopmin exec expire geoadd getdel getex \
        getset hincrby hincrbyfloat hmset hset hsetnx lmpop lpop lpush lpushx lset pexpire rpop rpush rpushx \
        sdiffstore sinterstore sunionstore xadd xgroup xsetid zadd zdiffstore zincrby zinterstore zmpop zpopmax \
        zpopmin zrangestore zunionstore";
    !REPLY_FIRST.split(' ').any(|name| command.split('|').next() == Some(name))
}

fn cut<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memmem::find(bytes, separator)?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_of_notification_names_its_key() {
        for (channel, payload) in [
            ("__keyspace@3__:a|b:c", "hset"),
            ("__keyevent@3__:hset", "a|b:c"),
            ("__subkeyspace@3__:a|b:c", "hset|1:f"),
            ("__subkeyspaceitem@3__:a|b:c\nf", "hset"),
            ("__subkeyspaceevent@3__:hset|a|b:c", "1:f"),
            ("__subkeyevent@3__:hset", "5:a|b:c|1:f"),
        ] {
            assert_eq!(subject(channel.as_bytes(), payload.as_bytes()), Some((3, &b"a|b:c"[..])), "{channel}");
        }
        for channel in ["news", "__redis__:invalidate", "__keyspace@x__:a", "__subkeyevent@0__:hset"] {
            assert_eq!(subject(channel.as_bytes(), b"9:short"), None, "{channel}");
        }
    }
}
