//! The libraries that Redis adds to Lua, and the parts of Lua's own that must be possible to interrupt.

pub mod bit;
pub mod cjson;
pub mod cmsgpack;
pub mod packing;
pub mod random;
pub mod strings;

mod json_decode;
mod json_encode;
mod json_options;
mod pattern;
