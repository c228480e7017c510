//! The limiter's and the locks' commands.

use super::Plan;
use super::rules::Rules;
use crate::command::{Command, Recipe};
use crate::error::Result;
use crate::recipes::{self, Prepared};

pub(super) fn plan(command: Command, recipe: Recipe, rules: &Rules) -> Result<Plan> {
    Ok(match recipes::prepare(recipe, command.request)? {
        Prepared::Script(call) => Plan::Recipe { recipe, node: rules.ring().locate(command.db, command.arg(1)), call },
        Prepared::Quorum(call) => Plan::Quorum { recipe, call },
    })
}
