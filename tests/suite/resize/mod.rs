//! Adding and removing nodes.
