# Only `nodes` is required. Apart from the nodes and the clamp, every value that is set here is the default.
# docs/configuration.md describes each key.
#
#   ringway check --config conf/ringway.yaml
#   ringway serve --config conf/ringway.yaml

listen: 127.0.0.1:6380      # or a list, which may include tls://host:port and unix:/path/to.sock
http: 127.0.0.1:6390        # the dashboard, /metrics, /healthz and /readyz; `off` for none
state: ringway.state        # where the topology is kept; for several proxies, etcd://host:2379/prefix
# workers: 4                # threads; by default, one for each core
reuse_port: false           # lets a new process listen beside one that is draining

# `nodes` and `ring` make the first topology. After that the state wins; change it with `ringway node`.
# Names and weights decide where keys live, and addresses do not.
nodes:
  - {name: a, address: "127.0.0.1:7001"}
  - {name: b, address: "127.0.0.1:7002"}
  - {name: c, address: "127.0.0.1:7003"}
  # - {name: d, address: "10.0.0.4:6379", weight: 2, tls: true, user: proxy, password: "${NODE_PASSWORD}"}
  # - {name: e, sentinel: {master: shard-e, addresses: ["10.0.0.5:26379", "10.0.0.6:26379"]}}

ring:
  hash: md5                 # md5, xxh3, or ketama or modula to place keys as twemproxy does
  # key_hash: fnv1a_64      # for ketama and modula: twemproxy's `hash`
  vnodes: 150               # points for each unit of weight
  hash_tag: "{}"            # cart:{42} and user:{42} live together; "" for no tags
  groups:                   # keys that match a group's globs live together
    bullmq: ["bull:*"]
    rq: ["rq:*"]
  whole_databases: []       # each database listed lives on one node
allow_misplaced: false      # serve nodes even though they hold keys that this ring would not find

database: 0                 # where a client starts, before any SELECT
replica_reads: false        # true lets connections that sent READONLY read from replicas
cross_node: atomic          # `split` gives up atomicity across nodes for speed; `strict` refuses such work
timeout: 5s                 # for a node's reply
connect_timeout: 1s
keepalive: 60s
shutdown_timeout: 10s       # how long SIGTERM waits for work in flight

hotkeys:
  clamp:
    "product:*": 1000       # each such key passes 1000 commands a second; the rest get THROTTLED
    # "cart:*": {reads: 5000, writes: 200}
  # cache: ["config:*"]     # the proxy answers hot reads of these keys itself
  shield: true              # a key that crowds its node waits in the proxy, so that others can pass
  threshold: 500            # commands a second from which a key counts as hot
  # track: true
  # window: 10s
  # slots: 10
  # decay: 60s
  # decay_shift: 1
  # rotation: 10m
  # size: 8192
  # clamp_keys: 100000
  # cache_threshold: 10
  # cache_size: 64mb
  # cache_max_age: 10s

protected_mode: true        # with no password set, serve only local clients
# users:
#   - {name: default, password: "${APP_PASSWORD}"}
#   - {name: reports, password: "${REPORTS_PASSWORD}", read_only: true, keys: ["report:*"], channels: []}
#   - {name: ops, password: "${OPS_PASSWORD}", admin: true}

# tls: {cert: proxy.crt, key: proxy.key, client_ca: clients.crt}          # for tls:// addresses in `listen`
# node_tls: {ca: nodes.crt, cert: proxy.crt, key: proxy.key, verify: true}
# etcd: {lease: 10s, user: ringway, password: "${ETCD_PASSWORD}", tls: {ca: etcd.crt}}

log:
  level: info
  format: text              # or json

# slowlog:
#   slower_than: 10ms
#   entries: 128

# resize:
#   copy_rate: 0            # keys a second; 0 for no limit
#   hold_budget: 250ms
#   patience: 10s

# limits:
#   clients: 20000
#   login_timeout: 10s
#   request_size: 512mb
#   arguments: 16777216
#   inline_length: 64kb
#   transaction_size: 512mb
#   input_buffer: 256mb
#   output_buffer: 256mb
#   subscriber_backlog: 32mb
#   dedicated_links: 4096
#   script_memory: 64mb
#   tracked_keys: 1000000
#   memory: 2gb
