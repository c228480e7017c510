//! As much of Redis as transactions use.

use std::collections::BTreeMap;

use tokio::sync::mpsc::Sender;

use crate::resp::{Frame, Protocol, Reply, Value};

/// What a node sends down a connection.
pub enum Output {
    Reply(Reply),
    Message(Vec<u8>),
    Closed,
}

pub struct Connection {
    pub name: String,
    pub output: Sender<Output>,
    pub channels: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Node {
    pub lists: BTreeMap<String, Vec<usize>>,
    pub records: BTreeMap<Vec<u8>, Vec<u8>>,
    pub connections: BTreeMap<u64, Connection>,
    /// Those that `CLIENT KILL` has only pretended to close, if it does that.
    pub spared: Option<Vec<u64>>,
    /// It takes no writes, like one that cannot save to its disk.
    pub is_refusing: bool,
}

impl Node {
    /// Runs an array of requests, and answers the last.
    pub fn serve(&mut self, id: u64, requests: &[u8]) {
        let (mut queue, mut last) = (None::<Vec<Vec<&[u8]>>>, Value::OK);
        if !self.connections.contains_key(&id) {
            return;
        }
        for request in Frame::new(requests).items() {
            let args = Vec::from_iter(request.items().filter_map(|arg| arg.bytes()));
            match (args[0], &mut queue) {
                // A refusal aborts the whole of a `MULTI`, and a link reports it in place of the last reply.
                (b"RPUSH" | b"HSET" | b"HDEL" | b"EVAL", _) if self.is_refusing => {
                    last = Value::error("MISCONF the disk is full");
                    break;
                }
                (b"MULTI", _) => queue = Some(Vec::new()),
                (b"DISCARD", _) => queue = None,
                (b"EXEC", Some(queue)) => last = Value::Array(queue.iter().map(|args| self.run(id, args)).collect()),
                (_, Some(queue)) => queue.push(args),
                (_, None) => last = self.run(id, &args),
            }
        }
        self.connections.get(&id).inspect(|it| it.send(Output::Reply(last.into_reply(Protocol::Resp2))));
    }

    pub fn close(&mut self, id: u64) {
        self.connections.remove(&id).inspect(|connection| connection.send(Output::Closed));
    }

    fn run(&mut self, id: u64, args: &[&[u8]]) -> Value {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match args {
            [b"LRANGE", key] => return Value::array(self.lists.get(&text(key)).cloned().unwrap_or_default()),
            [b"HKEYS", _] => return Value::array(self.records.keys().cloned()),
            [b"HMGET", _, fields @ ..] => {
                return Value::array(fields.iter().map(|field| self.records.get(*field).cloned()));
            }
            [b"CLIENT", b"LIST"] => {
                let listed =
                    self.connections.iter().filter(|(id, _)| !self.spared.iter().flatten().any(|it| it == *id));
                return String::from_iter(listed.map(|(id, it)| format!("id={id} name={} db=0\n", it.name))).into();
            }
            [b"CLIENT", b"KILL", b"ID", id] => match (&mut self.spared, text(id).parse().unwrap()) {
                (Some(spared), id) => spared.push(id),
                (None, id) => self.close(id),
            },
            [b"RPUSH", key, number] => {
                let list = self.lists.entry(text(key)).or_default();
                list.push(text(number).parse().unwrap());
                return list.len().into();
            }
            // The script of a part that keeps its replies.
            [b"EVAL", _, _, _, _, field, _, commands @ ..] => {
                let (mut commands, mut replies) = (commands, Vec::new());
                while let [len, rest @ ..] = commands {
                    let (command, rest) = rest.split_at(text(len).parse().unwrap());
                    replies.push(self.run(id, command));
                    commands = rest;
                }
                let replies = Value::Array(replies).into_reply(Protocol::Resp2).into_raw();
                self.records.insert(field.to_vec(), replies.clone());
                return replies.into();
            }
            [b"HSET", _, pairs @ ..] => {
                self.records.extend(pairs.chunks(2).map(|pair| (pair[0].into(), pair[1].into())))
            }
            [b"HDEL", _, fields @ ..] => self.records.retain(|field, _| !fields.contains(&field.as_slice())),
            [b"SUBSCRIBE", channel] => self.connections.get_mut(&id).unwrap().channels.push(channel.to_vec()),
            [b"PUBLISH", channel, message] => {
                let subscribers = self.connections.values().filter(|it| it.channels.iter().any(|it| it == channel));
                subscribers.for_each(|subscriber| subscriber.send(Output::Message(message.to_vec())));
            }
            [b"PING"] => {}
            _ => panic!("the model lacks {}", text(args[0])),
        }
        1.into()
    }
}

impl Connection {
    fn send(&self, output: Output) {
        assert!(self.output.try_send(output).is_ok() || self.output.is_closed(), "a link's queue is full");
    }
}
