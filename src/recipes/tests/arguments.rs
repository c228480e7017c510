use super::{Node, call};

#[test]
fn a_bad_number_is_refused_by_name() {
    for (form, name, takes_zero) in [
        ("LIMIT.HIT k ? 1000", "max", false),
        ("LIMIT.HIT k 5 ?", "window_ms", false),
        ("LIMIT.HIT k 5 1000 COST ?", "COST", false),
        ("LIMIT.PEEK k ? 1000", "max", false),
        ("LIMIT.PEEK k 5 ?", "window_ms", false),
        ("CL.THROTTLE k ? 1 1", "max_burst", true),
        ("CL.THROTTLE k 1 ? 1", "count", false),
        ("CL.THROTTLE k 1 1 ?", "period_s", false),
        ("CL.THROTTLE k 1 1 1 ?", "quantity", true),
        ("LOCK.ACQUIRE k ?", "ttl_ms", false),
        ("LOCK.ACQUIRE k 1 WAIT ?", "WAIT", true),
        ("LOCK.EXTEND k t ?", "ttl_ms", false),
    ] {
        for bad in
            ["-1", "", "x", "1.5", "1e3", "0x1", "+1", "01", "inf", "9223372036854775807", "99999999999999999999"]
        {
            let error = call(&form.replace('?', bad)).unwrap_err();
            assert!(error.starts_with(&format!("ERR {name} must be an integer from ")), "{form}, {bad}: {error}");
        }
        assert_eq!(call(&form.replace('?', "0")).is_ok(), takes_zero, "{form}");
        assert!(call(&form.replace('?', "1")).is_ok(), "{form}");
    }
}

#[test]
fn what_could_never_work_is_refused_with_the_cause() {
    for (line, cause) in [
        ("LIMIT.HIT k 5 1000 COST 6", "can never pass"),
        ("LIMIT.HIT k 5 1000 PENALIZE COST 6", "can never pass"),
        ("LIMIT.HIT k 1000000 1000 COST 100001", "to 100000"),
        ("LIMIT.HIT k 5 1000 COST", "syntax error"),
        ("LIMIT.HIT k 5 1000 COST 1 COST 2", "syntax error"),
        ("LIMIT.HIT k 5 1000 PENALISE", "syntax error"),
        ("CL.THROTTLE k 5 1 1 7", "can never pass"),
        ("CL.THROTTLE k 5 1 1 1 1", "syntax error"),
        ("CL.THROTTLE k 5 1000000001 1", "too high"),
        ("CL.THROTTLE k 1000000000000000 1 3153600000", "100 years"),
        ("LOCK.ACQUIRE k 1000 TOKEN ", "must not be empty"),
        ("LOCK.ACQUIRE k 1000 TOKEN", "syntax error"),
        ("LOCK.ACQUIRE k 1000 TOKEN a TOKEN b", "syntax error"),
        ("LOCK.ACQUIRE k 1000 NX 1", "syntax error"),
    ] {
        let error = call(line).unwrap_err();
        assert!(error.starts_with("ERR ") && error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn a_key_of_the_wrong_type_gets_redis_own_error_and_is_left_alone() {
    let mut node = Node::start();
    node.run("RPUSH k a");
    let (wrong_type, before) = (node.run("GET k"), node.run("DUMP k"));
    for line in [
        "LIMIT.HIT k 5 1000 PENALIZE",
        "LIMIT.PEEK k 5 1000",
        "CL.THROTTLE k 5 1 1",
        "LOCK.ACQUIRE k 1000",
        "LOCK.EXTEND k t 1000",
        "LOCK.RELEASE k t",
    ] {
        assert_eq!(node.run(line), wrong_type, "{line}");
    }
    assert_eq!((node.run("DUMP k"), node.int("PTTL k"), node.int("DBSIZE")), (before, -1, 1));
}

#[test]
fn the_throttle_does_not_overwrite_another_string() {
    let mut node = Node::start();
    for value in ["", "7", "nineteen-characters"] {
        node.run(&format!("SET k {value}"));
        let reply = node.run("CL.THROTTLE k 5 1 1");
        assert_eq!(reply.frame().raw(), b"-WRONGTYPE the key holds a string that CL.THROTTLE did not write\r\n");
        assert_eq!(node.run("GET k").frame().text(), Some(value));
    }
}
