//! Finding a script by its digest.

use super::{digest, eval};
use crate::resize::rig::Rig;
use crate::support::{Fleet, Proxy, Redis};

#[test]
fn evalsha_works_through_another_proxy_and_after_a_restart() {
    let mut fleet = Fleet::start(3);
    let other = Proxy::over(fleet.nodes.iter().map(Redis::address)).start();
    let (loaded, evaluated) = ("return redis.call('incr', ARGV[1])", "return redis.call('decr', ARGV[1])");
    fleet.client().call(["SCRIPT", "LOAD", loaded]);
    fleet.client().call(eval(evaluated, "0 in0"));
    fleet.client().fails(eval("not Lua", "0"), "ERR Error compiling");
    let digests = [loaded, evaluated, "not Lua"].map(digest);

    assert_eq!(other.client().call(format!("SCRIPT EXISTS {}", digests.join(" "))).items(), [1, 1, 0]);
    assert_eq!(other.client().call(format!("EVALSHA {} 0 in2", digests[0])), 1);
    fleet.proxy.restart();
    let mut client = fleet.client();
    let replies = client.pipeline(["MULTI".into(), format!("EVALSHA {} 0 in2", digests[1]), "EXEC".into()]);
    assert_eq!(replies[2][0], 0);
    client.fails(format!("EVALSHA {} 0", digests[2]), "NOSCRIPT");
    assert_eq!(client.call("DBSIZE"), 2);

    client.ok("SCRIPT FLUSH");
    client.fails(format!("EVALSHA {} 0 in2", digests[0]), "NOSCRIPT");
}

#[test]
fn a_new_node_gets_only_the_scripts_that_it_needs_and_the_store_stays_small() {
    let rig = Rig::start(1);
    let script = |number: usize| format!("return {number} --{}", "x".repeat(20_000));
    rig.client().pipeline((0..300).map(|number| eval(&script(number), "0")));
    assert!(rig.nodes[0].client().call("MEMORY USAGE __ringway:scripts SAMPLES 0").int() < 5 << 20);

    rig.grow();

    let mut spare = rig.spare().client();
    assert_eq!(spare.call(format!("SCRIPT EXISTS {}", digest(&script(7))))[0], 0);
    assert_eq!(rig.client().call(format!("EVALSHA {} 1 {}", digest(&script(7)), rig.proxy.key_on(1, "key"))), 7);
}
