//! The scripts, run on a real server.
