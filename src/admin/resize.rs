//! The `PROXY` subcommands that change the topology or report on changes.

use super::audit;
use super::error::AdminError;
use crate::command::subcommands::{Action, Subcommand};
use crate::frontend::Proxy;
use crate::migrate::{Edit, Findings, Forecast, Options, Resizer, Status};
use crate::net::NodeAddress;
use crate::resp::{Request, Value};
use crate::topology::{Node, PeerStatus};

#[derive(Debug, PartialEq)]
struct Change {
    edit: Edit,
    options: Options,
    dry_run: bool,
}

pub async fn change(
    resizer: &Resizer,
    proxy: &Proxy,
    subcommand: &'static Subcommand,
    request: Request<'_>,
) -> Result<Value, AdminError> {
    let Change { edit, options, dry_run } = parse(subcommand, request)?;
    if dry_run {
        let outlook = resizer.dry_run(&edit, options).await?;
        let slower_scripts = audit::slower_scripts(proxy, outlook.shares.len()).await;
        return Ok(forecast(&edit, options, outlook, slower_scripts));
    }
    resizer.submit(&edit, options).await?;
    Ok(Value::OK)
}

fn parse(subcommand: &'static Subcommand, request: Request) -> Result<Change, AdminError> {
    let words: Result<Vec<&str>, _> = request.args().skip(2).map(str::from_utf8).collect();
    let words = words.map_err(|_| AdminError::NotText(subcommand))?;
    let syntax = || AdminError::Syntax(subcommand);
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);

    let (mut edit, flags) = match (subcommand.action, words.as_slice()) {
        (Action::Add, [typed, rest @ ..]) => {
            let address: NodeAddress = typed.parse()?;
            (Edit::Add(Node { name: address.default_name(typed), address, weight: 1 }), rest)
        }
        (Action::Remove, [name, rest @ ..]) => (Edit::Remove { name: name.to_string() }, rest),
        (Action::Weight, [name, to, rest @ ..]) => (Edit::Weight { name: name.to_string(), weight: weight(to)? }, rest),
        (Action::Group, [name, rest @ ..]) => {
            let is_flag = |word: &&str| ["NOCOPY", "FORCE", "DRYRUN"].iter().any(|flag| is(word, flag));
            let (globs, rest) = rest.split_at(rest.iter().position(is_flag).unwrap_or(rest.len()));
            (Edit::Group { name: name.to_string(), globs: globs.iter().map(|glob| glob.to_string()).collect() }, rest)
        }
        (Action::WholeDb, [db, switch, rest @ ..]) if is(switch, "ON") || is(switch, "OFF") => {
            let db = db.parse().map_err(|_| AdminError::Database)?;
            (Edit::WholeDatabase { db, whole: is(switch, "ON") }, rest)
        }
        (Action::Repoint, [name, to, rest @ ..]) if rest.iter().all(|flag| is(flag, "FORCE")) => {
            (Edit::Repoint { name: name.to_string(), address: to.parse()? }, rest)
        }
        _ => return Err(syntax()),
    };

    let (mut options, mut dry_run, mut flags) = (Options::default(), false, flags.iter());
    while let Some(flag) = flags.next() {
        match (flag.to_ascii_uppercase().as_str(), &mut edit) {
            ("NOCOPY", _) => options.no_copy = true,
            ("FORCE", _) => options.force = true,
            ("DRYRUN", _) => dry_run = true,
            ("NAME", Edit::Add(node)) => node.name = flags.next().ok_or_else(syntax)?.to_string(),
            ("WEIGHT", Edit::Add(node)) => node.weight = weight(flags.next().ok_or_else(syntax)?)?,
            _ => return Err(syntax()),
        }
    }
    Ok(Change { edit, options, dry_run })
}

fn weight(text: &str) -> Result<u32, AdminError> {
    text.parse().ok().filter(|weight| *weight > 0).ok_or(AdminError::Weight)
}

pub fn status(status: Status) -> Value {
    let progress = status.progress;
    Value::map([
        ("state", status.state.into()),
        ("epoch", status.epoch.into()),
        ("id", status.id.into()),
        ("change", status.change.into()),
        ("outcome", status.outcome.into()),
        ("keys_copied", progress.keys_copied.into()),
        ("keys_total", progress.keys_total.into()),
        ("keys_recopied", progress.keys_recopied.into()),
        ("bytes_copied", progress.bytes_copied.into()),
        ("keys_cleaned", progress.keys_cleaned.into()),
        ("elapsed_ms", status.elapsed_ms.into()),
        ("eta_ms", progress.eta_ms.into()),
        ("rounds", progress.rounds.into()),
        ("brake_ms", status.brake_ms.into()),
        ("restarts", progress.restarts.into()),
        ("holds", progress.holds.into()),
        ("hold_ms", status.hold_ms.into()),
        ("hold_us", progress.hold_us.into()),
        ("retry", progress.retry.into()),
        ("error", status.error.into()),
        ("conflicts", progress.conflicts.into()),
        ("leftovers", progress.leftovers.into()),
        ("store_error", status.store_error.into()),
    ])
}

pub fn peers(peers: Vec<PeerStatus>, proxy: &Proxy) -> Value {
    Value::array(peers.into_iter().map(|status| peer(status, proxy)))
}

fn peer(PeerStatus { link_name, is_elected, is_self, peer }: PeerStatus, proxy: &Proxy) -> Value {
    let is_silent = proxy.hot_keys().peers.is_silent(&link_name, std::time::Instant::now());
    Value::map([
        ("address", peer.address.into()),
        ("epoch", peer.epoch.into()),
        ("coordinator", is_elected.into()),
        ("self", is_self.into()),
        ("link_name", link_name.into()),
        ("silent", is_silent.into()),
    ])
}

fn forecast(edit: &Edit, options: Options, forecast: Forecast, slower_scripts: Value) -> Value {
    let total = forecast.total();
    let moves = forecast.moves.into_iter().map(|it| {
        let (keys, bytes) = (it.volume.keys.into(), it.volume.bytes.into());
        Value::map([("from", it.from.into()), ("to", it.to.into()), ("keys", keys), ("bytes", bytes)])
    });
    let big_keys = forecast.big_keys.into_iter().map(|it| {
        Value::map([
            ("key", it.key.name.into()),
            ("db", it.key.db.into()),
            ("node", it.node.into()),
            ("bytes", it.bytes.into()),
        ])
    });
    Value::map([
        ("change", edit.to_string().into()),
        ("copy", (!options.no_copy).into()),
        ("keys", total.keys.into()),
        ("bytes", total.bytes.into()),
        ("sampled", forecast.sampled.into()),
        ("moves", Value::array(moves)),
        ("big_keys", Value::array(big_keys)),
        ("slower_scripts", slower_scripts),
        ("shares", Value::map(forecast.shares.into_iter().map(|(name, share)| (name, share.into())))),
        ("warnings", Value::array(forecast.warnings.iter().map(ToString::to_string))),
    ])
}

/// What a repair would find.
pub fn findings(nodes: Vec<(String, Findings)>) -> Value {
    let sum = |count: fn(&Findings) -> u64| nodes.iter().map(|(_, found)| count(found)).sum::<u64>().into();
    let each = nodes.iter().map(|(node, found)| {
        let examples = found.conflict_examples.iter();
        let examples = examples.map(|key| Value::map([("key", key.name.clone().into()), ("db", key.db.into())]));
        Value::map([
            ("node", node.as_str().into()),
            ("keys", found.movable.into()),
            ("bytes", found.bytes.into()),
            ("conflicts", found.conflicts.into()),
            ("leftovers", found.leftovers.into()),
            ("conflicting", Value::array(examples)),
        ])
    });
    Value::map([
        ("keys", sum(|found| found.movable)),
        ("bytes", sum(|found| found.bytes)),
        ("conflicts", sum(|found| found.conflicts)),
        ("leftovers", sum(|found| found.leftovers)),
        ("nodes", Value::array(each)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    fn parsed(line: &str) -> Option<Change> {
        let request = OwnedRequest::new(format!("PROXY {line}").split(' '));
        parse(crate::command::subcommands::find(request.view().arg(1)).unwrap(), request.view()).ok()
    }

    #[test]
    fn options_come_in_any_order_and_letter_case() {
        let node = Node { name: "force".into(), address: "h:1".parse().unwrap(), weight: 3 };
        let options = Options { no_copy: true, force: false };
        let expected = Change { edit: Edit::Add(node), options, dry_run: true };
        assert_eq!(parsed("add h:1 dryrun WEIGHT 3 name force NoCopy"), Some(expected));
    }

    #[test]
    fn a_groups_globs_end_at_the_first_flag() {
        let edit = Edit::Group { name: "g".into(), globs: vec!["a:*".into(), "b:*".into()] };
        let options = Options { no_copy: false, force: true };
        assert_eq!(parsed("GROUP g a:* b:* FORCE"), Some(Change { edit, options, dry_run: false }));
    }

    #[test]
    fn a_node_without_a_name_is_not_named_after_its_password() {
        let Some(Change { edit, .. }) = parsed("ADD redis://user:hunter2@h:1") else { panic!() };
        assert_eq!(edit.to_string(), "add redis://h:1");
    }

    #[test]
    fn mistakes_are_errors() {
        let mistakes = ["ADD", "ADD h:1 NAME", "ADD h:1 WEIGHT 0", "REMOVE a NAME b", "WHOLEDB 1 yes", "WHOLEDB -1 ON"];
        for line in mistakes.into_iter().chain(["REPOINT a h:1 NOCOPY", "WEIGHT a", "GROUP g FORCE a:*"]) {
            assert!(parsed(line).is_none(), "{line}");
        }
    }
}
