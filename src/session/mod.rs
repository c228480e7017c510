//! All that the proxy knows about a client. It is data: nothing here leads to a worker, a link or another client.
//!
//! A [`Session`] is what the client has set. A [`Client`] is a session with its connection's socket and outbox.

mod account;
mod client;
mod failed_logins;
mod outbox;
mod rights;
mod state;
mod subscription;

pub use account::{Account, Accounts, DEFAULT_USER, User};
pub use client::{Activity, Blockage, Client, Clients, Ending, Pause, Rest, Writing};
pub use failed_logins::FailedLogins;
pub use outbox::Slot;
pub use rights::{authorize, check_mode};
pub use state::{Queue, ReplyMode, Session, TrackingOptions, Watched};
pub use subscription::SubscriptionKind;
