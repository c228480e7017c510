//! Key to token to node.
