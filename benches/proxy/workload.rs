//! What is measured.

use std::time::Duration;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// Whether it is one of the headline workloads.
    pub main: bool,
    pub traffic: Traffic,
    pub clients: u64,
    pub pipeline: u64,
    pub keys: u64,
    pub value_size: usize,
    pub nodes: usize,
    /// Added between the proxy and its nodes.
    pub round_trip: Duration,
    /// Multiplies the length of a measurement.
    pub stretch: f64,
    /// Settings with which ringway runs a second time.
    pub variant: Option<Variant>,
    pub rivals: Rivals,
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// A run of SET, then as many GET.
    SetAndGet,
    Get,
    Mget(usize),
}

/// Who runs beside ringway.
#[derive(Clone, Copy, PartialEq)]
pub enum Rivals {
    None,
    Proxies,
    ProxiesAndRedis,
}

#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    pub yaml: &'static str,
    pub workers: usize,
    /// Whether clients connect with TLS.
    pub tls: bool,
}

pub const DEFAULTS: Variant = Variant { name: "", yaml: "", workers: 1, tls: false };

const MAIN: Workload = Workload {
    name: "p1",
    title: "50 clients, no pipeline",
    main: true,
    traffic: Traffic::SetAndGet,
    clients: 50,
    pipeline: 1,
    keys: 100_000,
    value_size: 64,
    nodes: 3,
    round_trip: Duration::ZERO,
    stretch: 1.0,
    variant: None,
    rivals: Rivals::ProxiesAndRedis,
};

const EXTRA: Workload = Workload { main: false, ..MAIN };

pub const WORKLOADS: &[Workload] = &[
    MAIN,
    Workload { name: "p16", title: "Pipeline 16", pipeline: 16, ..MAIN },
    Workload { name: "p64", title: "Pipeline 64", pipeline: 64, ..MAIN },
    // Every node holds every key, and 100,000 of these would take 2 GB on each.
    Workload {
        name: "large",
        title: "16 KiB values, 20 clients, pipeline 4",
        value_size: 16 * 1024,
        keys: 10_000,
        clients: 20,
        pipeline: 4,
        ..MAIN
    },
    Workload { name: "mget", title: "MGET of 20 keys", traffic: Traffic::Mget(20), ..MAIN },
    Workload { name: "lone", title: "One client", clients: 1, ..EXTRA },
    // Longer, since accepting the connections is counted too.
    Workload { name: "clients", title: "1,000 clients", clients: 1000, stretch: 3.0, ..EXTRA },
    Workload {
        name: "nodes",
        title: "30 nodes, pipeline 16",
        nodes: 30,
        pipeline: 16,
        rivals: Rivals::Proxies,
        ..EXTRA
    },
    Workload { name: "keys", title: "1,000,000 keys, pipeline 64", keys: 1_000_000, pipeline: 64, ..EXTRA },
    Workload {
        name: "distant",
        title: "Nodes a millisecond away",
        round_trip: Duration::from_millis(1),
        rivals: Rivals::Proxies,
        ..EXTRA
    },
    Workload {
        name: "tls",
        title: "TLS to clients, pipeline 16",
        pipeline: 16,
        stretch: 2.0,
        variant: Some(Variant { name: "TLS", tls: true, ..DEFAULTS }),
        rivals: Rivals::None,
        ..EXTRA
    },
    Workload {
        name: "hot",
        title: "GET of one hot key, pipeline 16",
        traffic: Traffic::Get,
        keys: 1,
        pipeline: 16,
        variant: Some(Variant { name: "cached", yaml: "hotkeys: {cache: ['key:*']}", ..DEFAULTS }),
        ..EXTRA
    },
    Workload {
        name: "tracking",
        title: "The cost of tracking, pipeline 64",
        pipeline: 64,
        variant: Some(Variant { name: "not tracking", yaml: "hotkeys: {track: false}", ..DEFAULTS }),
        rivals: Rivals::None,
        ..EXTRA
    },
    Workload {
        name: "shield",
        title: "The cost of the shield, pipeline 64",
        pipeline: 64,
        variant: Some(Variant { name: "no shield", yaml: "hotkeys: {shield: false}", ..DEFAULTS }),
        rivals: Rivals::None,
        ..EXTRA
    },
    Workload {
        name: "workers",
        title: "Two workers, pipeline 64",
        pipeline: 64,
        variant: Some(Variant { name: "two workers", workers: 2, ..DEFAULTS }),
        rivals: Rivals::None,
        ..EXTRA
    },
];
