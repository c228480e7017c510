//! A primary, its replica, and the Sentinels that watch them.

use crate::support::{Client, Redis, eventually};

/// Its name among the Sentinels is `shard`.
pub struct Shard {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinels: Vec<Redis>,
}

impl Shard {
    /// Its Sentinels fail over only when told to.
    #[track_caller]
    pub fn start(sentinels: usize) -> Self {
        Self::with(sentinels, "sentinel down-after-milliseconds shard 60000")
    }

    /// Its one Sentinel fails over by itself. If it finds the replica slow it gives up, and tries again after twice the
    /// failover timeout.
    #[track_caller]
    pub fn self_healing() -> Self {
        Self::with(1, "sentinel down-after-milliseconds shard 1000\nsentinel failover-timeout shard 4000")
    }

    /// `config` is for the Sentinels, which are ready to fail over when this returns.
    #[track_caller]
    pub fn with(sentinels: usize, config: &str) -> Self {
        let primary = Redis::start();
        let replica = Redis::with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
        eventually("the replica is in step", || {
            replica.client().info("master_link_status").is_some_and(|it| it == "up")
        });
        let config = format!("{}\n{config}\n", monitor(&primary, 0));
        let sentinels = Vec::from_iter((0..sentinels).map(|_| Redis::sentinel(&config)));
        for mut sentinel in sentinels.iter().map(Redis::client) {
            eventually("Sentinel knows the replica", || {
                let replicas = sentinel.call("SENTINEL REPLICAS shard");
                replicas
                    .items()
                    .iter()
                    .any(|it| *it.field("master-link-status") == "ok" && *it.field("flags") == "slave")
            });
        }
        Self { primary, replica, sentinels }
    }

    pub fn url(&self) -> String {
        url(self.sentinels.iter().map(Redis::address))
    }

    /// Waits until the replica has all that the primary has now.
    #[track_caller]
    pub fn sync(&self) {
        let offset = self.primary.client().counter("master_repl_offset");
        let mut replica = self.replica.client();
        eventually("the replica catches up", || replica.counter("slave_repl_offset") >= offset);
    }

    /// A failover that loses nothing. The old primary stays up, and takes itself for a primary for some seconds more.
    #[track_caller]
    pub fn fail_over(&self) {
        self.sync();
        self.promote();
    }

    /// Has the first Sentinel promote the replica, and waits until it names it.
    #[track_caller]
    pub fn promote(&self) {
        let mut sentinel = self.sentinels[0].client();
        eventually("Sentinel starts a failover", || sentinel.call("SENTINEL FAILOVER shard") == "OK");
        let port = self.replica.port().to_string();
        eventually("Sentinel names the replica", || {
            sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME shard")[1].text() == port
        });
    }
}

/// The lines that make a Sentinel believe in `primary` as of this epoch.
pub fn monitor(primary: &Redis, epoch: u64) -> String {
    format!("sentinel monitor shard 127.0.0.1 {} 1\nsentinel config-epoch shard {epoch}", primary.port())
}

/// The address of a node behind Sentinels at these addresses.
pub fn url(sentinels: impl IntoIterator<Item = String>) -> String {
    format!("redis+sentinel://{}/shard", Vec::from_iter(sentinels).join(","))
}

/// Waits until a write of `key` through `client` lands on `server`.
#[track_caller]
pub fn wait_until_served_by(server: &Redis, client: &mut Client, key: &str) {
    let mut server = server.client();
    eventually("the proxy writes to that server", || {
        let value = fastrand::u64(..).to_string();
        let is_primary = server.call("ROLE")[0] == "master";
        is_primary && client.call(["SET", key, &value]) == "OK" && server.call(["GET", key]) == value
    });
}
