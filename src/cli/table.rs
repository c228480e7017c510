//! Rows of text as aligned columns.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

/// A longer cell pushes the rest of its own row along, and not every row.
const WIDEST: usize = 60;

/// The columns in `numbers` are aligned to the right.
pub fn layout<const N: usize>(rows: &[[String; N]], numbers: Range<usize>) -> String {
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).filter(|width| *width <= WIDEST).max();
    let widths: [_; N] = std::array::from_fn(|column| widest(column).unwrap_or_default());
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(widths[column].saturating_sub(text.width()));
        if numbers.contains(&column) { format!("{padding}{text}  ") } else { format!("{text}{padding}  ") }
    };
    rows.iter().map(|row| format!("{}\n", row.iter().enumerate().map(cell).collect::<String>().trim_end())).collect()
}
