//! A script that has written is finished exactly once, whatever call it was cut short at.

use super::eval;
use crate::support::relay::Action;
use crate::support::{Client, Proxy, Redis, Relay, Reply, eventually};

/// Each call is the first to name a key of its own, and what is written depends on every reply before it.
const SCRIPT: &str = "local function key(node, call) return '{in' .. node .. '}call-' .. call end
    local seen, dice = {}, math.random(1e9)
    local function note(reply) seen[#seen + 1] = cjson.encode(reply) end
    note(redis.call('get', key(0, 1)))
    note(redis.call('rpush', key(1, 2), 'a', 'b', dice))
    note(redis.call('incr', key(2, 3)))
    note(redis.call('mget', key(0, 4), key(2, 3)))
    note(redis.call('rpoplpush', key(1, 2), key(0, 5)) == tostring(dice))
    note(redis.call('mset', key(1, 6), 1, key(2, 6), 2))
    note(redis.call('lmpop', 2, key(2, 7), key(1, 2), 'left'))
    note(redis.call('del', key(0, 8), key(0, 5), key(1, 6)))
    note(redis.pcall('rename', key(2, 3), key(0, 9)))
    note(redis.call('incrby', key(1, 10), 2))
    redis.call('rpush', key(2, 11), unpack(seen))";
const CALLS: usize = 11;

struct Bench {
    proxy: Proxy,
    relays: Vec<Relay>,
    _nodes: Vec<Redis>,
    oracle: Redis,
}

impl Bench {
    fn start() -> Self {
        let nodes = Vec::from_iter((0..3).map(|_| Redis::start()));
        let relays = Vec::from_iter(nodes.iter().map(|node| Relay::to(&node.address())));
        Self {
            proxy: Proxy::over(relays.iter().map(Relay::address)).start(),
            relays,
            _nodes: nodes,
            oracle: Redis::start(),
        }
    }

    /// Runs the commands once for each call, with a fault at that call.
    fn run(&mut self, commands: &[Vec<String>], action: Action, first_write: usize) {
        let expected = {
            self.oracle.client().pipeline(commands.to_vec());
            contents(&mut self.oracle.client()).unwrap()
        };
        for call in 1..=CALLS {
            let (mut client, node) = (self.proxy.client(), [0, 1, 2, 0, 0, 2, 2, 0, 0, 1, 2][call - 1]);
            let trigger = self.relays[node].on_request(format!("}}call-{call}\r\n"), action);
            commands.iter().for_each(|command| client.send(command.clone()));
            trigger.wait();
            if action == Action::Stall {
                self.proxy.kill();
                self.relays.iter().for_each(Relay::cut);
                self.relays.iter().for_each(Relay::resume);
                self.proxy.restart();
            } else {
                commands.iter().for_each(|_| drop(client.read()));
            }

            let (mut client, mut found) = (self.proxy.client(), None);
            eventually("the keys are served again", || {
                found = contents(&mut client);
                found.is_some()
            });
            let is_untouched = found.as_ref().is_some_and(Vec::is_empty) && call <= first_write;
            assert!(is_untouched || found.as_ref() == Some(&expected), "at call {call}: {found:?}, not {expected:?}");
            eventually("the nodes are emptied", || client.call("FLUSHALL") == "OK");
        }
    }
}

/// `None` while a key is refused.
fn contents(client: &mut Client) -> Option<Vec<Reply>> {
    let read = "local all, keys = {}, redis.call('keys', '*') table.sort(keys)
        for i, key in ipairs(keys) do
            all[i] = {key, redis.call('type', key).ok == 'list' and redis.call('lrange', key, 0, -1) or redis.call('get', key)}
        end return all";
    Some(client.call(eval(read, "0"))).filter(|reply| reply.error().is_none()).map(|reply| reply.items().to_vec())
}

#[test]
fn another_proxy_finishes_a_script_whose_own_died_at_any_call() {
    Bench::start().run(&[eval(SCRIPT, "0")], Action::Stall, 2);
}

#[test]
fn a_script_is_finished_when_a_link_breaks_just_after_any_call() {
    Bench::start().run(&[eval(SCRIPT, "0")], Action::CutAfter, 2);
}

#[test]
fn a_transaction_with_a_script_is_finished_from_any_of_its_calls() {
    let line = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    let commands = [line("MULTI"), line("INCR before"), eval(SCRIPT, "0"), line("INCR after"), line("EXEC")];
    Bench::start().run(&commands, Action::Stall, 0);
}
