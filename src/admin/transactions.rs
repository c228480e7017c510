//! The transactions that are in doubt, and an operator's word on one.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::error::AdminError;
use crate::command::subcommands::Subcommand;
use crate::frontend::Proxy;
use crate::net::unix_time;
use crate::resp::{Request, Value};
use crate::txn::{NodeId, Verdict};

/// How long `RESOLVE` waits for its verdict to be carried out on the nodes that can be reached.
const MAX_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

pub fn list(proxy: &Proxy) -> Value {
    let (placement, now) = (proxy.placement(), unix_time());
    Value::array(proxy.in_doubt().into_iter().map(|case| {
        let names = placement.topology.nodes().iter().map(|node| node.name.as_str());
        Value::map([
            ("id", format!("{:016x}", case.id).into()),
            ("age_ms", (now.as_millis() as u64).saturating_sub(case.started).into()),
            ("keys", Value::array(case.keys)),
            ("nodes", Value::array(names.filter(|name| case.nodes.contains(&NodeId::named(name))))),
            ("waiting_for", (&*case.waiting_for).into()),
            ("error", (&*case.cause).into()),
        ])
    }))
}

pub async fn resolve(
    proxy: &Proxy,
    subcommand: &'static Subcommand,
    request: Request<'_>,
) -> Result<Value, AdminError> {
    let verdicts = [("COMMIT", Verdict::Commit), ("ABORT", Verdict::Abort)];
    let (_, verdict) =
        verdicts.into_iter().find(|(word, _)| request.is(3, word)).ok_or(AdminError::Syntax(subcommand))?;
    let is_listed = |id: &u64| proxy.in_doubt().iter().any(|case| case.id == *id);
    let id = str::from_utf8(request.arg(2)).ok().and_then(|id| u64::from_str_radix(id, 16).ok());
    let id = id.filter(|id| is_listed(id) && proxy.resolve(*id, verdict)).ok_or(AdminError::NotInDoubt)?;
    let carried_out = async {
        while is_listed(&id) {
            sleep(POLL).await;
        }
    };
    timeout(MAX_WAIT, carried_out).await.map(|()| Value::OK).map_err(|_| AdminError::NotResolvedYet)
}
