//! Every family of commands, beside one plain Redis.
