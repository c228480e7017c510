//! The shield changes when a crowding key's commands run, and nothing else. `benches/shield.rs` has the waits.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::scope;

use super::{row, stat};
use crate::operations::web::get;
use crate::support::{Client, Fleet, Reply, eventually};

/// It walks the whole list.
pub const COSTLY: &str = "LPOS list missing";
const CLIENTS: usize = 16;

pub fn fill(fleet: &Fleet, key: &str) {
    let elements = (0..100_000).map(|number| format!("element:{number}"));
    assert_eq!(fleet.client().call(Vec::from_iter(["RPUSH".into(), key.into()].into_iter().chain(elements))), 100_000);
}

/// Has many clients repeat `work` until `meanwhile` has returned.
pub fn crowd<T>(fleet: &Fleet, work: impl Fn(&mut Client) + Sync, meanwhile: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    scope(|threads| {
        for mut client in (0..CLIENTS).map(|_| fleet.client()) {
            let (work, is_over) = (&work, &is_over);
            threads.spawn(move || {
                while !is_over.load(SeqCst) {
                    work(&mut client);
                }
            });
        }
        let _stop = Stop(&is_over);
        meanwhile()
    })
}

fn has_waited(row: &Reply) -> bool {
    *row.field("under_shield") == 1 && row.field("shielded").int() > 50
}

#[test]
fn a_costly_read_is_shielded_shared_reported_and_let_go() {
    let fleet = Fleet::with(2, "workers: 2\nhttp: 127.0.0.1:0");
    fill(&fleet, "list");
    let mut operator = fleet.client();
    crowd(
        &fleet,
        |client| assert!(client.call(COSTLY).is_null()),
        || {
            row(&mut operator, "list", |row| has_waited(row) && row.field("shared").int() > 50);
            assert!(get(&fleet.proxy, "/metrics").body.contains(r#"ringway_shielded_key{key="list",db="0","#));
        },
    );
    assert!(fleet.proxy.wait_for_line("the shield has started").contains("'list'"));
    assert!(fleet.proxy.wait_for_line("the shield has stopped").contains("'list'"));
    assert_eq!(stat(&mut operator, "shielded_keys"), 0);
}

#[test]
fn under_the_shield_a_read_is_fresh_and_a_client_keeps_its_order() {
    let fleet = Fleet::with(1, "workers: 2");
    fill(&fleet, "list");
    let (mut operator, mut direct, pushed) = (fleet.client(), fleet.nodes[0].client(), AtomicI64::new(100_000));
    let work = |client: &mut Client| {
        let (least, own) = (pushed.load(SeqCst), format!("count:{}", client.local_address()));
        assert!(client.call("LLEN list").int() >= least);
        let script = "EVAL 'return redis.call([[LLEN]], KEYS[1])' 1 list";
        let [count, read] = ["INCR", "GET"].map(|name| format!("{name} {own}"));
        let replies =
            client.pipeline([COSTLY, "RPUSH list mine", &count, "LLEN list", script, &read, "LREM list 1 gone"]);
        assert!(replies[1].int() <= replies[3].int() && replies[3].int() <= replies[4].int(), "{replies:?}");
        assert_eq!(replies[2].int().to_string(), replies[5].text());
    };
    crowd(&fleet, work, || {
        eventually("many commands have waited", || {
            pushed.store(direct.call("RPUSH list theirs").int(), SeqCst);
            stat(&mut operator, "shielded") > 1000
        });
    });
}

#[test]
fn long_runs_of_a_cheap_write_keep_their_order_among_reads_and_other_keys() {
    let fleet = Fleet::with(1, "workers: 2");
    fill(&fleet, "list");
    let (mut operator, pushed) = (fleet.client(), AtomicI64::new(0));
    let work = |client: &mut Client| {
        let own = format!("INCR count:{}", client.local_address());
        let run = [&["RPUSH list mine"; 100][..], &["LLEN list", &own, "RPUSHX list mine", &own]].concat();
        let replies = Vec::from_iter(client.pipeline(run.repeat(4)).iter().map(Reply::int));
        for replies in replies.chunks(run.len()) {
            assert!(replies[..100].is_sorted_by(|one, next| one < next), "{replies:?}");
            assert!(replies[99] <= replies[100] && replies[100] < replies[102] && replies[101] + 1 == replies[103]);
        }
        pushed.fetch_add(4 * 101, SeqCst);
    };
    crowd(&fleet, work, || eventually("many commands have waited", || stat(&mut operator, "shielded") > 20_000));
    assert_eq!(operator.call("LLEN list"), 100_000 + pushed.into_inner());
}

#[test]
fn transactions_and_a_resize_go_on_beside_the_shield() {
    let mut fleet = Fleet::with(2, "workers: 2\nresize: {hold_budget: 60s}");
    let (spare, other) = (fleet.spare(), fleet.key_on(1 - fleet.proxy.node_of("list")));
    fill(&fleet, "list");
    let mut operator = fleet.client();
    let work = |client: &mut Client| assert_eq!(client.call("LREM list 1 missing"), 0);
    crowd(&fleet, work, || {
        row(&mut operator, "list", has_waited);
        for _ in 0..20 {
            assert_eq!(operator.call(["LMOVE", "list", &other, "LEFT", "RIGHT"]).bytes()[..8], *b"element:");
        }
        operator.ok(["PROXY", "ADD", &fleet.nodes[spare].address(), "NAME", "n2"]);
        eventually("the change ends", || *operator.call("PROXY STATUS").field("outcome") == "committed");
    });
    assert_eq!([operator.call("LLEN list"), operator.call(["LLEN", &other])], [99_980, 20]);
}

#[test]
fn a_reload_turns_it_off() {
    let mut fleet = Fleet::start(1);
    fill(&fleet, "list");
    fleet.proxy.rewrite("hotkeys: {shield: false}");
    let mut operator = fleet.client();
    let work = |client: &mut Client| assert!(client.call(COSTLY).is_null());
    crowd(&fleet, work, || {
        row(&mut operator, "list", has_waited);
        operator.ok("PROXY RELOAD");
        eventually("the key is let go", || stat(&mut operator, "shielded_keys") == 0);
    });
}
