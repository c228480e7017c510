//! Scripts whose keys are unknown, and whose declared ones share a token.

use super::{HIDE, audited, digest, eval};
use crate::support::{Fleet, Pair, Proxy, Redis};

fn script(first_call: &str) -> String {
    format!("{HIDE} redis.call('{first_call}', KEYS[1])\nreturn redis.call('incrby', hide(ARGV[1]), ARGV[2])")
}

#[test]
fn a_script_that_keeps_to_its_token_runs_on_its_node() {
    Pair::in_both_protocols(|pair| {
        let call = |amount| eval(&script("incr"), &format!("1 {{in1}}a {{in1}}b {amount}"));
        pair.agree_each([call("1"), call("not-a-number")]);
        pair.agree_pipelined((0..40).map(|number| call(if number % 9 == 0 { "not-a-number" } else { "1" })));
        pair.agree_pipelined([vec!["MULTI".into()], call("2"), call("not-a-number"), vec!["EXEC".into()]]);
        pair.agree(eval(&script("incr"), "1 rq:a rq:b 1"));

        let finding = audited(&mut pair.proxied, &digest(&script("incr")));
        assert!(*finding.field("way") == "guarded" && *finding.field("split") == 0, "{finding:?}");
    });
}

#[test]
fn a_script_that_leaves_its_token_before_it_writes_starts_again_in_the_proxy() {
    Pair::in_both_protocols(|pair| {
        let line = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        pair.agree_pipelined([line("SET in2 10"), eval(&script("get"), "1 {in1}a in2 5"), line("GETSET in2 0")]);
        assert_eq!(*audited(&mut pair.proxied, &digest(&script("get"))).field("way"), "database");
    });
}

#[test]
fn a_script_that_leaves_its_token_after_a_write_fails_once_for_all_proxies() {
    let mut fleet = Fleet::start(3);
    let (other, call) =
        (Proxy::over(fleet.nodes.iter().map(Redis::address)).start(), eval(&script("incr"), "1 {in1}a in2 5"));

    let error = fleet.client().fails(call.clone(), "CROSSSLOT");

    assert!(error.contains(&digest(&script("incr"))) && error.contains("had written"), "{error}");
    assert_eq!(fleet.nodes[1].keys(0), ["{in1}a"]);
    assert_eq!(fleet.client().call(call.clone()), 5);
    assert_eq!(other.client().call(call.clone()), 10);
    fleet.proxy.restart();
    assert_eq!(fleet.client().call(call), 15);
}

#[test]
fn a_script_that_spells_out_a_key_outside_its_token_is_never_stopped_halfway() {
    let script = format!("{HIDE} redis.call('incr', hide(KEYS[1])) return redis.call('incr', 'in2')");
    Pair::in_both_protocols(|pair| _ = pair.agree(eval(&script, "1 {in1}a")));
}
