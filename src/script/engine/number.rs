//! Numbers as C prints, reads and casts them.

/// What `%.*g` prints.
pub fn general(number: f64, precision: usize) -> String {
    if !number.is_finite() {
        return format!("{}{}", sign(number), if number.is_nan() { "nan" } else { "inf" });
    }
    let (digits, exponent) = digits(&format!("{:.*e}", precision - 1, number.abs()));
    if (-4..precision as i32).contains(&exponent) {
        format!("{}{}", sign(number), positional(&digits, exponent))
    } else {
        format!("{}{}e{exponent:+03}", sign(number), positional(&digits, 0))
    }
}

/// The fewest digits that read back as the number, laid out as Redis has done since 7.2.
pub fn shortest(number: f64) -> String {
    if !number.is_finite() {
        return general(number, 17);
    }
    if number.fract() == 0.0 && number.abs() <= (i64::MAX / 2) as f64 {
        return format!("{}{}", sign(number), number.abs() as i64);
    }
    let (digits, exponent) = digits(&format!("{:e}", number.abs()));
    let last_place = exponent + 1 - digits.len() as i32;
    if (-6..8).contains(&last_place) || (last_place < 0 && exponent.abs() < 4) {
        format!("{}{}", sign(number), positional(&digits, exponent))
    } else {
        format!("{}{}e{exponent:+}", sign(number), positional(&digits, 0))
    }
}

/// A cast to `long long` on x86-64, where whatever does not fit becomes the least integer.
pub fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}

/// The number that starts `text` and its length, as `strtod` reads it.
pub fn read(text: &[u8]) -> Option<(f64, usize)> {
    let signed = usize::from(matches!(text, [b'+' | b'-', ..]));
    let rest = &text[signed..];
    let starts = |word: &str| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    let words = [("infinity", f64::INFINITY), ("inf", f64::INFINITY), ("nan", f64::NAN)];
    let (number, length) = match words.into_iter().find(|(word, _)| starts(word)) {
        Some((word, number)) => (number, word.len()),
        None => starts("0x").then(|| hexadecimal(&rest[2..])).flatten().or_else(|| decimal(rest))?,
    };
    Some((if text[0] == b'-' { -number } else { number }, signed + length))
}

fn decimal(text: &[u8]) -> Option<(f64, usize)> {
    let mantissa = mantissa_length(text, u8::is_ascii_digit)?;
    let length = mantissa + exponent_length(&text[mantissa..], b'e');
    Some((str::from_utf8(&text[..length]).ok()?.parse().ok()?, length))
}

/// `text` is what follows `0x`.
fn hexadecimal(text: &[u8]) -> Option<(f64, usize)> {
    let (mantissa, rest) = text.split_at(mantissa_length(text, u8::is_ascii_hexdigit)?);
    let exponent = &rest[..exponent_length(rest, b'p')];
    let scale = exponent.get(1..).and_then(decimal_exponent).unwrap_or(0.0);
    let places = mantissa.iter().skip_while(|&&byte| byte != b'.').skip(1).count();
    let digits = mantissa.iter().filter_map(|&digit| char::from(digit).to_digit(16));
    let number = digits.fold(0.0, |number, digit| number * 16.0 + f64::from(digit));
    let number = if number == 0.0 { number } else { number * (scale - 4.0 * places as f64).exp2() };
    Some((number, 2 + mantissa.len() + exponent.len()))
}

fn decimal_exponent(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn mantissa_length(text: &[u8], is_digit: fn(&u8) -> bool) -> Option<usize> {
    let run = |text: &[u8]| text.iter().take_while(|byte| is_digit(byte)).count();
    let whole = run(text);
    let fraction = text[whole..].strip_prefix(b".").map(run);
    (whole + fraction.unwrap_or(0) > 0).then(|| whole + fraction.map_or(0, |digits| digits + 1))
}

fn exponent_length(text: &[u8], letter: u8) -> usize {
    let start = match text {
        [first, b'+' | b'-', ..] if first.eq_ignore_ascii_case(&letter) => 2,
        [first, ..] if first.eq_ignore_ascii_case(&letter) => 1,
        _ => return 0,
    };
    match text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => 0,
        digits => start + digits,
    }
}

fn sign(number: f64) -> &'static str {
    if number.is_sign_negative() { "-" } else { "" }
}

/// The significant digits of `1.50e3`, and its exponent.
fn digits(scientific: &str) -> (String, i32) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    (mantissa.replace('.', "").trim_end_matches('0').into(), exponent.parse().unwrap_or_default())
}

/// The digits with their point in place, given the power of ten of the first.
fn positional(digits: &str, exponent: i32) -> String {
    match usize::try_from(exponent + 1) {
        Ok(whole @ 1..) if whole >= digits.len() => format!("{digits:0<whole$}"),
        Ok(whole @ 1..) => format!("{}.{}", &digits[..whole], &digits[whole..]),
        _ => format!("0.{}{digits}", "0".repeat(exponent.unsigned_abs() as usize - 1)),
    }
}
