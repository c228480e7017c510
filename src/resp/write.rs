//! Appending the pieces of requests and replies to a buffer.

#[inline]
pub fn header(out: &mut Vec<u8>, kind: u8, number: i64) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// The start of an array, to be followed by `len` values.
#[inline]
pub fn array(out: &mut Vec<u8>, len: usize) {
    header(out, b'*', len as i64);
}

#[inline]
pub fn int(out: &mut Vec<u8>, number: i64) {
    header(out, b':', number);
}

#[inline]
pub fn bulk(out: &mut Vec<u8>, content: &[u8]) {
    header(out, b'$', content.len() as i64);
    out.extend_from_slice(content);
    out.extend_from_slice(b"\r\n");
}

/// A status (`+`) or an error (`-`). Line breaks in `text`, which may quote a client, would end it early.
pub fn line(out: &mut Vec<u8>, kind: u8, text: &[u8]) {
    out.push(kind);
    out.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    out.extend_from_slice(b"\r\n");
}

pub fn request<A: AsRef<[u8]>>(out: &mut Vec<u8>, args: impl IntoIterator<Item = A>) {
    let args: Vec<A> = args.into_iter().collect();
    array(out, args.len());
    for arg in args {
        bulk(out, arg.as_ref());
    }
}
