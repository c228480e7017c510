//! Addresses and sockets: TCP, Unix and TLS, towards clients and towards nodes.

mod address;
mod dial;
mod listen;
mod moment;
mod secret;
mod stream;
#[cfg(test)]
mod tests;
mod tls;

pub use address::{AddressError, Endpoint, Host, NodeAddress, SentinelAddress, parse_login};
pub use dial::{DialSettings, Dialer};
pub use listen::{Incoming, ListenAddress, Listener};
pub use moment::{Moment, unix_time};
pub use secret::Secret;
pub use stream::{Stream, give_way};
pub use tls::{ClientTlsSettings, ServerTls, ServerTlsSettings, TlsError};
