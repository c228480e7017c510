//! What a node holds and how it is set, asked for on the spot.

use super::tuning::{self, SharedSettings};
use super::{Control, ControlError, Usage};
use crate::own_keys;

#[derive(Default)]
pub struct Survey {
    /// Without the proxy's own. `None` if the node forbids `INFO`.
    pub keys: Option<u64>,
    pub usage: Option<Usage>,
    pub settings: SharedSettings,
}

impl Survey {
    /// The connection must be in database 0.
    pub async fn take(control: &mut Control) -> Result<Self, ControlError> {
        let (keyspace, memory) = (control.info("keyspace").await?, control.info("memory").await?);
        let own = control.ask([&b"EXISTS"[..]].into_iter().chain(own_keys::LASTING)).await?;
        let own = own.and_then(|own| own.frame().int()).unwrap_or_default().unsigned_abs();
        let keys =
            keyspace.map(|it| it.databases().map(|(_, keys)| keys).fold(0, u64::saturating_add).saturating_sub(own));
        Ok(Self { keys, usage: memory.as_ref().map(Usage::of), settings: tuning::read(control).await? })
    }
}
