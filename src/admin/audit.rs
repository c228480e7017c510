//! `PROXY AUDIT`, and the scripts that a change would slow down.

use crate::exec::{Advice, Finding};
use crate::frontend::Proxy;
use crate::plan::scripts::Way;
use crate::resp::Value;

pub async fn report(proxy: &Proxy) -> Value {
    let topology = proxy.placement().topology.clone();
    Value::array(proxy.audit().await.into_iter().map(|finding| {
        let (name, globs, advice) = match finding.advice(topology.ring(), topology.settings()) {
            Advice::None => (None, Vec::new(), None),
            Advice::WholeDatabase => (None, Vec::new(), Some(format!("PROXY WHOLEDB {} ON", finding.db).into_bytes())),
            Advice::Group { name, globs } => {
                let command = [format!("PROXY GROUP {name} ").into_bytes(), globs.join(&b' ')].concat();
                (Some(name), globs, Some(command))
            }
        };
        Value::map([
            ("shape", finding.shape().into()),
            ("command", finding.command.into()),
            ("db", finding.db.into()),
            ("count", finding.count.into()),
            ("split", finding.split.into()),
            ("group", Value::array(globs)),
            ("name", name.into()),
            ("advice", advice.into()),
            ("script", finding.script.as_ref().map(|script| &*script.0).into()),
            ("way", finding.way().map(Way::name).into()),
            ("example", Value::array(finding.example)),
        ])
    }))
}

/// The scripts that have run on a node so far, and will need the proxy on a ring of this many nodes.
pub async fn slower_scripts(proxy: &Proxy, nodes: usize) -> Value {
    let slower = |finding: Finding| {
        let (script, way) =
            finding.script.as_ref().filter(|(_, way)| way.is_in_proxy() && finding.split < finding.count)?;
        Some(Value::map([
            ("script", Value::from(&**script)),
            ("way", way.name().into()),
            ("shape", finding.shape().into()),
        ]))
    };
    Value::array(proxy.audit().await.into_iter().filter(|_| nodes > 1).filter_map(slower))
}
