//! What a reply means, for the counters.

use crate::command::Recipe;
use crate::resp::Frame;

/// How a limiter or lock command ended. As a `usize` it is its index in [`RecipeResult::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecipeResult {
    HitAllowed,
    HitRefused,
    Peeked,
    ThrottleAllowed,
    ThrottleRefused,
    Acquired,
    /// Another token holds the lock.
    Busy,
    Extended,
    Released,
    /// The token that was to extend or release a lock does not hold it.
    NotHeld,
    Failed,
}

impl RecipeResult {
    pub const ALL: [Self; 11] = [
        Self::HitAllowed,
        Self::HitRefused,
        Self::Peeked,
        Self::ThrottleAllowed,
        Self::ThrottleRefused,
        Self::Acquired,
        Self::Busy,
        Self::Extended,
        Self::Released,
        Self::NotHeld,
        Self::Failed,
    ];

    /// The name of its counter in INFO.
    pub fn name(self) -> &'static str {
        match self {
            Self::HitAllowed => "limit_allowed",
            Self::HitRefused => "limit_refused",
            Self::Peeked => "limit_peeks",
            Self::ThrottleAllowed => "throttle_allowed",
            Self::ThrottleRefused => "throttle_refused",
            Self::Acquired => "lock_acquired",
            Self::Busy => "lock_busy",
            Self::Extended => "lock_extended",
            Self::Released => "lock_released",
            Self::NotHeld => "lock_not_held",
            Self::Failed => "recipe_errors",
        }
    }
}

/// The meaning of the reply that the client gets for `recipe`.
pub fn result_of(recipe: Recipe, reply: Frame<'_>) -> RecipeResult {
    let starts_with_one = || reply.item(0).unwrap_or(reply).int() == Some(1);
    match recipe {
        _ if reply.error().is_some() => RecipeResult::Failed,
        Recipe::LimitHit if starts_with_one() => RecipeResult::HitAllowed,
        Recipe::LimitHit => RecipeResult::HitRefused,
        Recipe::LimitPeek => RecipeResult::Peeked,
        Recipe::Throttle if starts_with_one() => RecipeResult::ThrottleRefused,
        Recipe::Throttle => RecipeResult::ThrottleAllowed,
        Recipe::LockAcquire if reply.is_null() => RecipeResult::Busy,
        Recipe::LockAcquire => RecipeResult::Acquired,
        Recipe::LockExtend if starts_with_one() => RecipeResult::Extended,
        Recipe::LockRelease if starts_with_one() => RecipeResult::Released,
        Recipe::LockExtend | Recipe::LockRelease => RecipeResult::NotHeld,
    }
}
