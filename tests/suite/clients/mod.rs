//! Real client libraries and frameworks.
