//! `/metrics`, and the files in `conf/` that read it.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::web::{HOSTILE, HOSTILE_SHOWN, USERS, WATCHED, get, get_as};
use crate::support::process::{command, run};
use crate::support::wait::eventually_some;
use crate::support::{Fleet, Redis};

const GRAFANA: &str = include_str!("../../../conf/grafana.json");
const ALERTS: &str = include_str!("../../../conf/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/operations.md");

#[track_caller]
fn value(scrape: &str, series: &str) -> f64 {
    let found = scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    found.unwrap_or_else(|| panic!("no {series} in:\n{scrape}"))
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("ringway_") || word.starts_with("process_")).collect()
}

/// Runs promtool with a file of these contents as its last argument, or as its input if it checks metrics.
#[track_caller]
fn promtool(arguments: [&str; 2], contents: &str) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let mut promtool = command("promtool");
    match arguments {
        [_, "metrics"] => promtool.args(arguments).stdin(File::open(&file).unwrap()),
        _ => promtool.args(arguments).arg(file.path()),
    };
    run(promtool).success();
}

#[test]
fn the_figures_add_up_over_the_workers() {
    let fleet = Fleet::with(3, WATCHED);
    let mut clients = [fleet.client(), fleet.client()];
    clients[0].ok("PROXY CLAMP closed 0");
    for client in &mut clients {
        client.ok("MSET in0 a in1 b");
        client.fails("LPUSH in1 x", "WRONGTYPE");
        client.fails("GET closed", "THROTTLED");
        client.call("LIMIT.HIT {in2}:quota 1 600000");
    }
    let scrape = get(&fleet.proxy, "/metrics").body;
    for (series, expected) in [
        (r#"ringway_commands_total{command="mset"}"#, 2),
        (r#"ringway_command_duration_seconds_bucket{command="mset",le="+Inf"}"#, 2),
        (r#"ringway_command_errors_total{command="lpush"}"#, 2),
        (r#"ringway_errors_total{code="WRONGTYPE"}"#, 2),
        (r#"ringway_node_errors_total{node="n1"}"#, 2),
        (r#"ringway_node_up{node="n2"}"#, 1),
        (r#"ringway_recipe_outcomes_total{outcome="limit_refused"}"#, 1),
        (r#"ringway_resize_state{state="idle"}"#, 1),
        ("ringway_split_commands_total", 2),
        ("ringway_throttled_total", 2),
        ("ringway_clients", 2),
    ] {
        assert_eq!(value(&scrape, series), f64::from(expected), "{series}");
    }
    // The pings on idle links count too.
    assert!(value(&scrape, r#"ringway_node_requests_total{node="n1"}"#) >= 4.0);
}

#[test]
fn promtool_accepts_a_scrape_and_clients_cannot_grow_it() {
    let fleet = Fleet::with(1, WATCHED);
    let mut client = fleet.client();
    // The second key is the first one's printed name.
    for key in [HOSTILE, HOSTILE_SHOWN.as_bytes()] {
        client.pipeline([[b"GET", key]; 500]);
    }
    for number in 0..30 {
        client.call(format!("GET key{number}"));
        client.fails(format!("MADEUP{number}"), "ERR");
        client.fails(["EVAL", &format!("return {{err = 'MADEUP{number} x'}}"), "0"], "MADEUP");
    }
    let scrape = get(&fleet.proxy, "/metrics").body;
    promtool(["check", "metrics"], &scrape);
    assert!(!scrape.to_uppercase().contains("MADEUP") && !scrape.contains('\x1b'), "{scrape}");
    let keys: Vec<_> = scrape.lines().filter(|line| line.starts_with("ringway_hot_key_rate")).collect();
    assert_eq!(keys.len(), 10, "{keys:#?}");
    assert_eq!(keys.iter().filter(|line| line.contains(&format!("key={HOSTILE_SHOWN:?}"))).count(), 1, "{keys:#?}");
}

#[test]
fn with_users_only_an_admins_scrape_names_keys() {
    let fleet = Fleet::over(vec![Redis::start()], |setup| setup.yaml(WATCHED).yaml(USERS).login("ops", "ops-secret"));
    fleet.client().call("GET private:1");
    assert!(get_as(&fleet.proxy, "/metrics", "ops:ops-secret").body.contains(r#"key="private:1""#));
    assert_eq!(get_as(&fleet.proxy, "/metrics", "ops:wrong").status, 401);

    let anonymous = get(&fleet.proxy, "/metrics").body;
    assert_eq!(value(&anonymous, r#"ringway_commands_total{command="get"}"#), 1.0);
    assert!(!anonymous.contains("private"));
}

#[test]
fn grafana_and_the_rules_use_metrics_that_exist_and_the_manual_lists_them_all() {
    let fleet = Fleet::with(1, WATCHED);
    let _replica = Redis::with(&["--replicaof", "127.0.0.1", &fleet.nodes[0].port().to_string()]);
    fleet.client().call("GET key");
    let scrape = eventually_some("the replica is online", || {
        Some(get(&fleet.proxy, "/metrics").body).filter(|it| value(it, r#"ringway_node_replicas{node="n0"}"#) == 1.0)
    });
    assert!(value(&scrape, r#"ringway_node_memory_bytes{node="n0"}"#) > 100_000.0);
    let sampled = scrape.lines().filter(|line| !line.starts_with('#')).flat_map(metric_names).collect();
    let checked = |name: &&str| cfg!(target_os = "linux") || !name.starts_with("process_");
    let used: BTreeSet<_> = [GRAFANA, ALERTS].into_iter().flat_map(metric_names).filter(checked).collect();
    assert_eq!(&used - &sampled, BTreeSet::new());

    let declared: BTreeSet<_> =
        scrape.lines().filter(|line| line.starts_with("# TYPE")).flat_map(metric_names).collect();
    assert_eq!(declared, metric_names(MANUAL).into_iter().filter(checked).collect());
}

#[test]
fn promtool_accepts_the_rules_and_grafanas_queries() {
    promtool(["check", "rules"], ALERTS);

    let dashboard: Value = serde_json::from_str(&GRAFANA.replace("$__rate_interval", "1m")).unwrap();
    let queries =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules: Vec<_> =
        queries.zip(0..).map(|(query, n)| json!({"record": format!("query{n}"), "expr": query["expr"]})).collect();
    assert!(rules.len() > 20);
    promtool(["check", "rules"], &json!({"groups": [{"name": "grafana", "rules": rules}]}).to_string());
}

#[test]
fn the_rules_that_join_series_fire_for_an_overloaded_node_and_a_stuck_resize() {
    let series = [
        (r#"ringway_node_requests_total{node="a"}"#, "0+600000x40"),
        (r#"ringway_node_requests_total{node="b"}"#, "0+120000x40"),
        (r#"ringway_node_share_ratio{node="a"}"#, "0.5+0x40"),
        (r#"ringway_node_share_ratio{node="b"}"#, "0.5+0x40"),
        (r#"ringway_commands_total{command="get"}"#, "0+1000x40"),
        (r#"ringway_errors_total{code="NODEDOWN"}"#, "0+100x40"),
        (r#"ringway_resize_state{state="idle"}"#, "0+0x40"),
        ("ringway_resize_elapsed_seconds", "0+60x40"),
        ("ringway_resize_copied_keys", "7+0x40"),
        ("ringway_resize_cleaned_keys", "0+0x40"),
    ];
    let firing = [
        r#"alertname="RingwayUnevenLoad",node="a""#,
        r#"alertname="RingwayFailingCommands""#,
        r#"alertname="RingwayResizeStuck""#,
    ];
    let test = json!({
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/conf/alerts.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": series.map(|(series, values)| json!({"series": series, "values": values})),
            "promql_expr_test": [{
                "expr": r#"count by (alertname, node) (ALERTS{alertstate="firing"})"#,
                "eval_time": "30m",
                "exp_samples": firing.map(|labels| json!({"labels": format!("{{{labels}}}"), "value": 1})),
            }],
        }],
    });
    promtool(["test", "rules"], &test.to_string());
}
