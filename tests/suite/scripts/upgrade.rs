//! What scripts stored on the wrong node under version 0.1.0.

use super::{HIDE, eval};
use crate::availability::upgrade::Recorded;
use crate::resize::rig::{assert_placed, settle};

#[test]
fn the_first_start_moves_strays_to_their_owners_before_a_script_looks_for_them() {
    let (recorded, directory) = (Recorded::load("file"), tempfile::TempDir::new().unwrap());
    // That version ran a script on the node of its first key, whichever keys it then touched.
    recorded.nodes[0].client().pipeline((0..3000).map(|job| format!("RPUSH tasks:{job} job")));
    let state = directory.path().join("ringway.state");
    std::fs::write(&state, recorded.document("record")).unwrap();
    let proxy = recorded.serve(state.to_str().unwrap());

    let count = format!(
        "{HIDE} local n = 0 for job = 0, 2999, 30 do n = n + redis.call('llen', hide('tasks:' .. job)) end return n"
    );
    assert_eq!(proxy.client().call(eval(&count, "1 tasks")), 100);

    settle(&mut proxy.client());
    assert_placed(&proxy, &recorded.nodes, &[0]);
}
