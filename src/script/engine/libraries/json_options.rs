//! The settings of one instance of `cjson`.

/// The switches are 0 or 1.
#[derive(Clone, Copy)]
pub struct Options {
    pub sparse_convert: i32,
    pub sparse_ratio: i32,
    pub sparse_safe: i32,
    pub encode_max_depth: i32,
    pub decode_max_depth: i32,
    pub number_precision: i32,
    pub keep_buffer: i32,
    /// 2 writes them as `null`.
    pub encode_invalid_numbers: i32,
    pub decode_invalid_numbers: i32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            sparse_convert: 0,
            sparse_ratio: 2,
            sparse_safe: 10,
            encode_max_depth: 1000,
            decode_max_depth: 1000,
            number_precision: 14,
            keep_buffer: 1,
            encode_invalid_numbers: 0,
            decode_invalid_numbers: 1,
        }
    }
}
