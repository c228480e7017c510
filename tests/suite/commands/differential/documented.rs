//! Random requests for every data command that the server has, made from its own `COMMAND DOCS`.

use super::templates::{Generator, Step};
use crate::support::{Client, Reply};

/// Each group of commands, with the kind of key that suits it.
const GROUPS: &str =
    "string s bitmap s list l set e hash h sorted-set z stream x hyperloglog p geo g array a generic k";
/// Their replies or their effects depend on the time, on chance or on a node's encoding, or the proxy refuses them.
const LEFT_OUT: &str = "migrate wait waitaof restore restore-asking pfdebug pfselftest xadd xsetid xclaim xautoclaim \
    xpending xreadgroup keys object xinfo hexpiretime hpexpiretime expiretime pexpiretime xcfgset xidmprecord";

pub struct Documented {
    name: String,
    kind: String,
    arguments: Reply,
    is_unordered: bool,
}

fn field<'a>(map: &'a Reply, name: &str) -> Option<&'a Reply> {
    map.items().chunks(2).find(|entry| entry[0] == name).map(|entry| &entry[1])
}

fn has_flag(argument: &Reply, flag: &str) -> bool {
    field(argument, "flags").is_some_and(|flags| flags.items().iter().any(|it| *it == flag))
}

impl Documented {
    /// None before Redis 7.
    pub fn all(server: &mut Client) -> Vec<Self> {
        let (docs, groups) = (server.call("COMMAND DOCS"), Vec::from_iter(GROUPS.split(' ')));
        let mut describe = |entry: &[Reply]| {
            let name = Some(entry[0].text()).filter(|name| LEFT_OUT.split(' ').all(|other| other != name))?;
            let kind = groups.chunks(2).find(|group| *entry[1].field("group") == group[0])?[1].into();
            let tips = server.call(["COMMAND", "INFO", &name])[0][7].texts();
            let has = |tip: &str| tips.iter().any(|known| known == tip);
            let is_unordered = has("nondeterministic_output_order");
            let arguments = field(&entry[1], "arguments").filter(|_| !has("nondeterministic_output"))?.clone();
            Some(Self { name, kind, arguments, is_unordered })
        };
        let mut all = Vec::from_iter(
            docs.error().is_none().then(|| docs.items().chunks(2)).into_iter().flatten().filter_map(&mut describe),
        );
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn step(&self, generator: &mut Generator) -> Step {
        let mut words = vec![self.name.clone()];
        self.add_all(&self.arguments, generator, &mut words);
        Step { command: words.join(" "), unordered: self.is_unordered }
    }

    fn add_all(&self, arguments: &Reply, generator: &mut Generator, words: &mut Vec<String>) {
        // A count is mostly right, and so are the streams' ids.
        let count = generator.rng.usize(1..4);
        for argument in arguments.items() {
            if has_flag(argument, "optional") && generator.rng.u8(..3) > 0 {
                continue;
            }
            for index in 0..if has_flag(argument, "multiple") { count } else { 1 } {
                self.add(argument, index == 0 || has_flag(argument, "multiple_token"), count, generator, words);
            }
        }
    }

    fn add(
        &self,
        argument: &Reply,
        with_token: bool,
        count: usize,
        generator: &mut Generator,
        words: &mut Vec<String>,
    ) {
        let (name, token) = (argument.field("name").text(), field(argument, "token").map(Reply::text));
        let is_any = |names: &str| names.split(' ').any(|it| it == name || token.as_deref() == Some(it));
        words.extend(token.iter().filter(|_| with_token).map(|token| format!("'{token}'")));
        let word = match argument.field("type").text().as_str() {
            "pure-token" => return,
            "block" => return self.add_all(argument.field("arguments"), generator, words),
            "oneof" => {
                let choice = generator.rng.choice(argument.field("arguments").items()).expect("a choice");
                return self.add(choice, true, count, generator, words);
            }
            // The members of a set that tie have no order.
            "key" if self.name.starts_with("sort") => generator.fill("l"),
            // Redis answers some commands twice if a digest has another length.
            _ if is_any("IFDEQ IFDNE") => "0123456789abcdef".into(),
            "key" => generator.fill(&self.kind),
            "unix-time" => "4000000000000".into(),
            "pattern" => generator.rng.choice(["nosort", "#", "{in1}s*", "{in2}h*->a"]).expect("a choice").into(),
            _ if is_any("timeout") => "0.01".into(),
            _ if is_any("BLOCK") => "1".into(),
            _ if is_any("seconds milliseconds") => "9000000".into(),
            _ if name.starts_with("num") => count.to_string(),
            _ if is_any("db destination-db") => generator.fill("d"),
            _ if is_any("encoding") => "u8".into(),
            _ if is_any("offset ID id") => generator.fill("u"),
            "integer" | "double" => generator.fill("i"),
            _ => {
                let kind = generator.rng.choice(["m", "m", "i", "v"]).expect("a choice");
                generator.fill(if is_any("min max start stop end") { "i" } else { kind })
            }
        };
        words.push(word);
    }
}
