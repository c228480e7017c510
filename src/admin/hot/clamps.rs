//! Clamps set at run time. They are stored first and applied from the store, on every proxy that shares it.

use std::sync::Arc;

use crate::admin::Admin;
use crate::admin::error::AdminError;
use crate::hotkeys::{ClampRule, Overrides, Scope};
use crate::resp::{Request, Value};

const MAX_GLOB: usize = 1024;

/// `PROXY CLAMP glob per_second [scope]`
pub async fn clamp(admin: &Admin, request: Request<'_>) -> Result<Value, AdminError> {
    let per_second = request.int(3).and_then(|limit| u32::try_from(limit).ok());
    let rule = ClampRule {
        glob: glob(request)?.to_owned(),
        per_second: per_second.ok_or(AdminError::Limit)?,
        scope: scope(request, 4)?.unwrap_or_default(),
    };
    update(admin, |overrides| overrides.clamp(rule.clone()))
        .await?
        .map_err(|error| AdminError::ClampRefused(error.into()))?;
    tracing::info!(glob = ?rule.glob, per_second = rule.per_second, scope = %rule.scope, "clamp set");
    Ok(Value::OK)
}

/// `PROXY UNCLAMP glob [scope]`
pub async fn unclamp(admin: &Admin, request: Request<'_>) -> Result<Value, AdminError> {
    let (glob, scope, config) = (glob(request)?, scope(request, 3)?, admin.config());
    let found = update(admin, |overrides| overrides.unclamp(glob, scope, &config.hotkeys.clamp)).await?;
    if found {
        tracing::info!(?glob, "clamp lifted");
    }
    Ok(found.into())
}

/// A glob is often the very name of a key, so a confined user is shown none.
pub fn list(admin: &Admin, is_confined: bool) -> Value {
    Value::array(admin.proxy.hot_keys().clamps().into_iter().map(|(rule, source)| {
        Value::map([
            ("glob", (!is_confined).then_some(rule.glob).into()),
            ("per_second", rule.per_second.into()),
            ("scope", rule.scope.name().into()),
            ("source", source.name().into()),
        ])
    }))
}

pub fn apply_stored(admin: &Admin) {
    let view = admin.membership.state().view();
    match Overrides::decode(&view.clamps.content) {
        Ok(overrides) => admin.proxy.hot_keys().set_overrides(view.clamps.revision, overrides),
        Err(error) => tracing::warn!(%error, "the stored clamps cannot be read; the next PROXY CLAMP replaces them"),
    }
}

pub async fn follow(admin: Arc<Admin>) {
    let mut applied = 0;
    loop {
        applied = admin.membership.state().until(|view| view.clamps.revision != applied).await.clamps.revision;
        apply_stored(&admin);
    }
}

/// `edit` runs again if another proxy wrote first, and its last result is the one returned.
async fn update<T>(admin: &Admin, mut edit: impl FnMut(&mut Overrides) -> T) -> Result<T, AdminError> {
    let mut result = None;
    let stored = admin.membership.state().update_clamps(|content| {
        let mut overrides = Overrides::decode(content).unwrap_or_default();
        result = Some(edit(&mut overrides));
        overrides.encode()
    });
    stored.await.map_err(AdminError::ClampsNotStored)?;
    apply_stored(admin);
    Ok(result.expect("the clamps are stored only after an edit"))
}

fn glob(request: Request<'_>) -> Result<&str, AdminError> {
    let glob = str::from_utf8(request.arg(2)).ok().filter(|glob| glob.len() <= MAX_GLOB);
    glob.ok_or(AdminError::Glob(MAX_GLOB))
}

fn scope(request: Request<'_>, index: usize) -> Result<Option<Scope>, AdminError> {
    request.get(index).map(|word| String::from_utf8_lossy(word).parse().map_err(AdminError::Scope)).transpose()
}
