//! Framing, routing, order and faults on the data path.

mod faults;
mod framing;
mod order;
mod routing;
