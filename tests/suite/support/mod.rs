//! Servers, proxies and clients for the tests.
