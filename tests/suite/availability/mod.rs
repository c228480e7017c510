//! Several proxies on etcd, and Sentinel failover.
