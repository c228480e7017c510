//! Why a limiter or lock command is refused before it reaches a node.

use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecipeError {
    #[error("syntax error; the form is {0}")]
    Syntax(&'static str),
    #[error("{name} must be an integer from {} to {}", range.start(), range.end())]
    Number { name: &'static str, range: RangeInclusive<u64> },
    #[error("a COST of {cost} can never pass a max of {max}")]
    Cost { cost: u64, max: u64 },
    #[error("a quantity of {quantity} can never pass a limit of {limit}, which is max_burst + 1")]
    Quantity { quantity: u64, limit: u64 },
    #[error("max_burst would take over 100 years to refill at this rate")]
    RateTooLow,
    #[error("the rate is too high to measure in nanoseconds; count in larger units")]
    RateTooHigh,
    #[error("TOKEN must not be empty")]
    EmptyToken,
    #[error("no randomness for a token ({0}); pass TOKEN")]
    NoRandomness(getrandom::Error),
    #[error("a QUORUM lock needs at least 3 nodes, and the ring has {0}")]
    TooFewNodes(usize),
    #[error("a QUORUM lock is kept on several nodes, so it cannot be used inside MULTI")]
    QuorumInMulti,
}
