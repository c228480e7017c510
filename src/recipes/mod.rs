//! The limiter and lock commands. Each is checked here, and then runs as one Lua script on its key's node.
//!
//! The scripts trust their arguments, and their replies go to the client as they are.

mod arguments;
mod call;
mod limiter;
mod lock;
mod result;
mod script;

#[cfg(test)]
mod tests;

pub use call::Call;
pub use result::{RecipeResult, result_of};

use crate::command::Recipe;
use crate::resp::Request;

/// The script call that serves `request`, or the text of the error that it gets instead.
pub fn prepare(recipe: Recipe, request: Request<'_>) -> Result<Call, String> {
    match recipe {
        Recipe::LimitHit => limiter::hit(request),
        Recipe::LimitPeek => limiter::peek(request),
        Recipe::Throttle => limiter::throttle(request),
        Recipe::LockAcquire => lock::acquire(request),
        Recipe::LockExtend => lock::extend(request),
        Recipe::LockRelease => Ok(lock::release(request)),
    }
}
