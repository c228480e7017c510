//! Targets of another version or with another clock. One server program plays them, behind a relay that rewrites bytes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use super::rig::{Rig, change};

/// A pattern, and what takes its place. Patterns are looked for in short messages, which loopback does not split.
type Rewrite = (&'static [u8], &'static [u8]);

const OTHER_VERSION: Rewrite = (b"_version:", b"_version:0");

/// The command that adds the spare as it would appear with these rewrites.
fn add_disguised(rig: &Rig, replies: &'static [Rewrite]) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), rig.spare().address());
    let command = format!("PROXY ADD {} NAME n1", listener.local_addr().unwrap());
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&server) else { return };
            pump(near.try_clone().unwrap(), far.try_clone().unwrap(), &[]);
            pump(far, near, replies);
        }
    });
    command
}

fn pump(mut from: TcpStream, mut to: TcpStream, rewrites: &'static [Rewrite]) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            for (pattern, replacement) in rewrites {
                for at in Vec::from_iter(memchr::memmem::find_iter(&buffer[..len], pattern)) {
                    buffer[at..at + replacement.len()].copy_from_slice(replacement);
                }
            }
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[test]
fn another_version_with_the_same_format_is_accepted() {
    let rig = Rig::start(1).fill(20);
    change(&mut rig.client(), &add_disguised(&rig, &[OTHER_VERSION]));
    rig.assert_intact();
}

#[test]
fn a_clock_that_is_far_off_needs_force() {
    let rig = Rig::start(1).fill(20);
    let add = add_disguised(&rig, &[(b"*2\r\n$10\r\n1", b"*2\r\n$10\r\n3"), (b"*2\r\n$10\r\n2", b"*2\r\n$10\r\n4")]);
    assert!(rig.client().fails(&add, "ERR").contains("the clock of node n1"));
    change(&mut rig.client(), &format!("{add} FORCE"));
}
