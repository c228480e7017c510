//! Addresses and sockets.
