//! The limiter and lock commands. Each is checked here, and then runs as one Lua script on its key's node, unless it
//! asks for a [`quorum`].
//!
//! The scripts trust their arguments, and their replies go to the client as they are.

mod arguments;
mod call;
mod limiter;
mod lock;
pub mod quorum;
mod result;
mod script;

#[cfg(test)]
mod tests;

pub use call::{Call, Prepared, QuorumCall};
pub use result::{RecipeResult, result_of};

use crate::command::Recipe;
use crate::error::RecipeError;
use crate::resp::Request;

pub fn prepare(recipe: Recipe, request: Request<'_>) -> Result<Prepared, RecipeError> {
    match recipe {
        Recipe::LimitHit => limiter::hit(request).map(Prepared::Script),
        Recipe::LimitPeek => limiter::peek(request).map(Prepared::Script),
        Recipe::Throttle => limiter::throttle(request).map(Prepared::Script),
        Recipe::LockAcquire => lock::acquire(request),
        Recipe::LockExtend => lock::extend(request),
        Recipe::LockRelease => lock::release(request),
    }
}
