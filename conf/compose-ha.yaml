# The proxies of docker-compose.yml's `ha` profile. Their ports are published on loopback only.
listen: 0.0.0.0:6380
http: 0.0.0.0:6390
protected_mode: false
state: etcd://etcd:2379/ringway
nodes:
  - {name: a, sentinel: {master: shard, addresses: ["sentinel-1:26379", "sentinel-2:26379", "sentinel-3:26379"]}}
