//! Finding the scripts that take the slow way, and leaving it.

use super::{HIDE, audited, digest, eval};
use crate::resize::rig::Rig;
use crate::support::process::run;
use crate::support::{Fleet, programs};

/// Like Dramatiq's, it declares only a namespace.
fn dispatch() -> String {
    format!(
        "{HIDE} redis.call('incr', KEYS[1] .. ':beats') redis.call('keys', hide(KEYS[1]) .. ':acks.*')
        return redis.call('rpush', hide(ARGV[1]), 'job')"
    )
}

#[test]
fn on_one_node_the_audit_and_the_plan_name_a_script_by_the_keys_that_it_touched() {
    let rig = Rig::start(1);
    let mut client = rig.client();
    for count in 1..=20 {
        assert_eq!(client.call(eval(&dispatch(), "1 tasks queue:default")), count);
    }

    let finding = audited(&mut client, &digest(&dispatch()));
    assert_eq!(finding.field("group").texts(), ["queue:*", "tasks:*"]);
    assert!(*finding.field("way") == "database" && *finding.field("count") == 20 && *finding.field("split") == 0);
    let plan = client.call(format!("{} DRYRUN", rig.add()));
    assert_eq!(*plan.field("slower_scripts")[0].field("script"), digest(&dispatch()));
}

#[test]
fn applying_the_advice_takes_a_script_out_of_the_proxy() {
    let fleet = Fleet::start(3);
    let (mut client, call) = (fleet.client(), eval(&dispatch(), "1 tasks queue:default"));
    client.call(call.clone());
    let audit = |flags: &[&str]| {
        let mut audit = programs::ringway();
        audit.args(["audit", "--url", &fleet.proxy.url()]).args(flags);
        run(audit).success()
    };
    assert!(audit(&[]).contains("PROXY GROUP queue queue:* tasks:*"));

    let output = audit(&["--apply"]);

    assert!(output.contains("Plan: ") && output.contains("Done: "), "{output}");
    assert_eq!(client.call(call), 2);
    assert_eq!(*audited(&mut client, &digest(&dispatch())).field("way"), "guarded");
}

#[test]
fn no_group_is_made_of_ids_or_of_everything() {
    let fleet = Fleet::start(3);
    let (mut client, script) = (fleet.client(), format!("{HIDE} return redis.call('get', hide(ARGV[1]))"));
    for number in 0..50u64 {
        let id = format!("{:08x}-77aa", number.wrapping_mul(0x9e37_79b9) as u32);
        client.call(format!("SUNION {id} {number}"));
        client.call(eval(&script, &format!("0 {id}")));
    }

    let findings = client.call("PROXY AUDIT");

    assert!(findings.items().len() == 2 && findings.items().iter().all(|it| it.field("group").items().is_empty()));
    assert_eq!(*audited(&mut client, &digest(&script)).field("advice"), "PROXY WHOLEDB 0 ON");
}
