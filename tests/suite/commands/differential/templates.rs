//! Random commands that mostly succeed, from templates.

use fastrand::Rng;

use crate::support::Reply;
use crate::support::pair::sorted;
use crate::support::redis::at_least;

// In a template, `$` and a letter stand for something random: see `Generator::fill`. A leading `~` marks a reply
// whose order is free, a leading `7` a command that needs Redis 7, and `;` separates commands that go together.

/// Commands that may also be queued in a transaction.
pub const QUEUEABLE: &str = "
    SET $s $v | SET $s $v NX | SET $s $v XX GET | SET $s $v EX 5000 | SET $s $v KEEPTTL | GET $s | GETDEL $s
    GETEX $s PERSIST | SETNX $s $v | APPEND $s $v | STRLEN $s | GETRANGE $s 0 $i | SETRANGE $s $u $m
    INCR $s | DECRBY $s $i | INCRBYFLOAT $s 0.5 | SETBIT $s $u 1 | BITCOUNT $s | BITFIELD $s INCRBY u8 0 $u
    MSET $s $v $s $v $s $v | MGET $s $s $k $s | DEL $k $k | UNLINK $k $k $k | EXISTS $k $k $k $k | TOUCH $k $k
    TYPE $k | EXPIRE $k 5000 | EXPIRE $k -1 | PERSIST $k | 7 EXPIRE $k 6000 NX | PING | ECHO $v
    RPUSH $l $m $m $m | LPUSH $l $v | LPOP $l | RPOP $l 2 | LRANGE $l 0 -1 | LINDEX $l $i | LSET $l $i $v
    LREM $l 0 $m | LTRIM $l 0 5 | LINSERT $l BEFORE $m $v | LPOS $l $m | LLEN $l | SORT $l ALPHA
    SADD $e $m $m $m | SADD $e $u | SREM $e $m | SCARD $e | SMISMEMBER $e $m $m | ~ SMEMBERS $e
    HSET $h $m $v $m $v | HGET $h $m | HDEL $h $m | HINCRBY $h $m $i | HMGET $h $m $m | HLEN $h | HGETALL $h
    ZADD $z $i $m $i $m | ZINCRBY $z $i $m | ZREM $z $m | ZSCORE $z $m | ZRANK $z $m | ZPOPMIN $z
    ZRANGE $z 0 -1 WITHSCORES | ZRANGEBYSCORE $z $i +inf | ZREMRANGEBYRANK $z 5 -1
    XADD $x $t $m $v | XLEN $x | XRANGE $x - + | XTRIM $x MAXLEN 3
    PFADD $p $m $v | PFCOUNT $p | DEL $p | PUBLISH $m $v
    EVAL 'return {redis.call([[EXISTS]], KEYS[1]), ARGV[1]}' 1 $k $v
";

/// Commands that take several steps when their keys are on several nodes.
pub const STEPWISE: &str = "
    RENAME $s $s | RENAME $l $l | RENAME $k $k | RENAMENX $h $h | RENAMENX $k $k | COPY $k $k | COPY $z $z REPLACE
    COPY $s $s DB $d | MOVE $k $d | SELECT $d | DBSIZE | ~ KEYS *1 | MSETNX $s $v $s $v
    BITOP XOR $s $s $s | BITOP NOT $s $s | 7 LCS $s $s | 7 LCS $s $s IDX
    LMOVE $l $l LEFT RIGHT | LMOVE $l $l RIGHT LEFT | RPOPLPUSH $l $l | SORT $l ALPHA DESC STORE $l
    7 LMPOP 3 $l $l $l LEFT COUNT 2 | RPUSH $l $m; BLPOP $l $l $= 0 | RPUSH $l $m; BLMOVE $= $l LEFT LEFT 0
    SMOVE $e $e $m | ~ SUNION $e $e $e | ~ SINTER $e $e | ~ SDIFF $e $e | 7 SINTERCARD 2 $e $e
    SUNIONSTORE $e $e $e | SINTERSTORE $e $e $e | SDIFFSTORE $e $e $e
    ZUNION 2 $z $z WITHSCORES | ZINTER 2 $z $e | ZDIFF 2 $z $z WITHSCORES | 7 ZINTERCARD 2 $z $z
    ZUNIONSTORE $z 2 $z $z WEIGHTS 1 -1 | ZINTERSTORE $z 2 $z $z AGGREGATE MAX | ZDIFFSTORE $z 2 $z $z
    ZRANGESTORE $z $z 0 2 | 7 ZMPOP 2 $z $z MAX | ZADD $z $i $m; BZPOPMIN $z $= 0
    XREAD COUNT 2 STREAMS $x $x 0 0 | PFCOUNT $p $p | PFMERGE $p $p $p
";

pub struct Step {
    pub command: String,
    pub unordered: bool,
}

impl Step {
    pub fn exact(command: &str) -> Self {
        Self { command: command.into(), unordered: false }
    }

    pub fn normalise(&self, reply: Reply) -> Reply {
        if self.unordered { sorted(reply) } else { reply }
    }
}

pub struct Generator {
    pub rng: Rng,
    pub stream_id: u64,
}

impl Generator {
    pub fn steps(&mut self, templates: &str) -> Vec<Step> {
        let usable = |template: &&str| !template.is_empty() && (at_least(7, 0) || !template.starts_with('7'));
        let templates: Vec<&str> = templates.split(['|', '\n']).map(str::trim).filter(usable).collect();
        let template = templates[self.rng.usize(..templates.len())];
        let mut first_key = None;
        let mut fill = |word: &str| match word.strip_prefix('$') {
            Some("=") => first_key.clone().expect("a key comes before `$=`"),
            Some(kind) => {
                let filled = self.fill(kind);
                first_key.get_or_insert_with(|| filled.clone());
                filled
            }
            None => word.to_owned(),
        };
        let commands = template.trim_start_matches(['~', '7', ' ']).split("; ");
        let commands = commands.map(|command| command.split(' ').map(&mut fill).collect::<Vec<_>>().join(" "));
        commands.map(|command| Step { command, unordered: template.starts_with('~') }).collect()
    }

    pub fn fill(&mut self, kind: &str) -> String {
        const TYPES: [&str; 6] = ["s", "l", "e", "h", "z", "x"];
        let rng = &mut self.rng;
        match kind {
            "v" => [r#""a\r\n\x00\xff""#, "''", "7", "-12", "word", "'two words'"][rng.usize(..6)].into(),
            "m" => rng.char('a'..='f').into(),
            "i" => rng.i32(-3..6).to_string(),
            "u" => rng.u32(..20).to_string(),
            "d" => u8::from(rng.u8(..4) == 0).to_string(),
            "t" => {
                self.stream_id += 1;
                self.stream_id.to_string()
            }
            // Keys: one of a type's own, or now and then of any type. HyperLogLogs stay apart, since their bytes vary.
            _ => {
                let any = kind == "k" || (kind != "p" && rng.u8(..25) == 0);
                let kind = if any { TYPES[rng.usize(..TYPES.len())] } else { kind };
                format!("{{in{}}}{kind}{}", rng.u8(..3), rng.u8(..2))
            }
        }
    }
}
