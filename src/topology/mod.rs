//! The node list.
