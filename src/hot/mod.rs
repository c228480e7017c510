//! Hot keys.

mod settings;

pub use settings::{ClampRule, InvalidSetting, Scope, Settings};
