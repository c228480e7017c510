//! Changing the topology under load: copy, cut over, clean.

mod data_path;
mod settings;

pub use data_path::DataPath;
pub use settings::Settings;
