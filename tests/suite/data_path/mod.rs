//! Framing, order and faults on the data path.
