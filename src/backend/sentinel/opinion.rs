//! What one Sentinel says, and whom to believe when they differ.

use crate::backend::{Control, ControlError};
use crate::net::{Endpoint, SentinelAddress};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opinion {
    /// Sentinel's `config-epoch`, which every failover raises.
    pub epoch: i64,
    pub primary: Endpoint,
}

impl Opinion {
    /// The Sentinel that leads a failover shows the new epoch beside the old address in `SENTINEL MASTER` until all
    /// replicas have followed, so the address comes from the other command.
    pub async fn ask(sentinel: &mut Control, watched: &SentinelAddress) -> Result<Self, ControlError> {
        sentinel.queue(["SENTINEL", "MASTER", &watched.master]);
        sentinel.queue(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", &watched.master]);
        sentinel.flush().await?;
        let (state, address) = (sentinel.read().await?, sentinel.read().await?);
        if let Some(error) = state.frame().error().or(address.frame().error()) {
            return Err(ControlError::Refused(String::from_utf8_lossy(error).into_owned()));
        }
        let epoch = state.frame().field("config-epoch").and_then(|epoch| epoch.int());
        let part = |index| address.frame().item(index).and_then(|part| part.text());
        match (epoch, part(0), part(1).map(str::parse)) {
            (Some(epoch), Some(host), Some(Ok(port))) => Ok(Self { epoch, primary: watched.primary(host, port) }),
            _ => Err(ControlError::Refused("its reply is not a Sentinel's".into())),
        }
    }
}

/// The one with the highest epoch, and among those the most common.
pub fn best(opinions: &[Opinion]) -> Option<&Opinion> {
    opinions.iter().max_by_key(|opinion| (opinion.epoch, support(opinions, &opinion.primary)))
}

/// What to believe instead of `believed`, if anything, given the opinions of those of the `sentinels` that answer.
pub fn revise<'a>(believed: Option<&Opinion>, opinions: &'a [Opinion], sentinels: usize) -> Option<&'a Opinion> {
    let best = best(opinions)?;
    let Some(believed) = believed else { return Some(best) };
    // SENTINEL MONITOR starts the epoch again from zero. A Sentinel that missed a failover looks the same, so it
    // takes a majority, and nobody left who stands by the present primary.
    let reconfigured = support(opinions, &believed.primary) == 0 && support(opinions, &best.primary) > sentinels / 2;
    // The epoch of the present primary follows such a restart too, or the next failover would seem an old one.
    let renumbered = best.primary == believed.primary && best.epoch < believed.epoch && opinions.len() == sentinels;
    (best.epoch > believed.epoch || reconfigured || renumbered).then_some(best)
}

fn support(opinions: &[Opinion], primary: &Endpoint) -> usize {
    opinions.iter().filter(|opinion| opinion.primary == *primary).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a proxy that believes in `believed` turns to, with three Sentinels of which these answer.
    fn turns_to(believed: (i64, &str), opinions: &[(i64, &str)]) -> Option<(i64, String)> {
        let opinion = |&(epoch, host): &(i64, &str)| Opinion { epoch, primary: Endpoint::tcp(host, 1) };
        let opinions = Vec::from_iter(opinions.iter().map(opinion));
        revise(Some(&opinion(&believed)), &opinions, 3).map(|it| (it.epoch, it.primary.host.to_string()))
    }

    #[test]
    fn one_sentinel_with_a_higher_epoch_outweighs_the_rest() {
        assert_eq!(turns_to((1, "a"), &[(1, "a"), (2, "b"), (1, "a")]), Some((2, "b:1".into())));
    }

    #[test]
    fn sentinels_that_missed_a_failover_do_not_undo_it() {
        assert_eq!(turns_to((2, "b"), &[(1, "a")]), None);
        assert_eq!(turns_to((2, "b"), &[(1, "a"), (1, "a"), (2, "b")]), None);
        assert_eq!(turns_to((2, "b"), &[]), None);
    }

    #[test]
    fn a_majority_that_was_set_up_afresh_is_believed() {
        assert_eq!(turns_to((7, "b"), &[(0, "c"), (0, "c")]), Some((0, "c:1".into())));
        assert_eq!(turns_to((7, "b"), &[(0, "b"), (0, "b"), (0, "b")]), Some((0, "b:1".into())));
    }
}
