//! Loopback ports that no other test can take, even while their server is down.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Range;
use std::{env, fmt};

use socket2::{Domain, Socket, Type};

/// Below the ranges from which kernels pick the ports of outgoing connections and of `bind(0)`.
const PORTS: Range<u16> = 20_000..24_000;

/// A free port, reserved among all threads and processes by a file lock until this is dropped.
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let locks = env::temp_dir().join(format!("ringway-ports-{}", rustix::process::getuid().as_raw()));
        fs::create_dir_all(&locks).expect("the temporary directory is writable");
        let first = fastrand::u16(PORTS);
        (first..PORTS.end)
            .chain(PORTS.start..first)
            .find_map(|number| {
                let lock = File::create(locks.join(number.to_string())).ok()?;
                lock.try_lock().ok()?;
                is_free(number).then_some(Self { number, _lock: lock })
            })
            .expect("a loopback port is free")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// Binds without listening: a child that another thread is forking holds a copy of the socket for a moment, and a
/// listening copy would keep the real server out.
fn is_free(port: u16) -> bool {
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    Socket::new(Domain::IPV4, Type::STREAM, None)
        .and_then(|socket| socket.set_reuse_address(true).and_then(|()| socket.bind(&address.into())))
        .is_ok()
}
