//! The table, checked against itself and against a real server.
