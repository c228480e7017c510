# A proxy over three nodes, and a spare to add. Every port is published on loopback only.
#
#   docker compose up --wait            # then redis-cli -p 6380, and http://127.0.0.1:6390
#   docker compose exec proxy ringway node add spare:6379 --name d
#   docker compose exec proxy ringway top
#
# The `ha` profile is a second fleet: two proxies (ports 6381 and 6382, dashboards 6391 and 6392) that share their
# state in etcd, over one node with a replica and three Sentinels.
#
#   docker compose --profile ha up --wait proxy-1 proxy-2
#   docker compose stop primary         # the replica takes over
name: ringway

x-proxy: &proxy
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s # longer than shutdown_timeout
  healthcheck: {test: [CMD, ringway, node, list], interval: 5s, timeout: 3s, start_period: 10s}

x-redis: &redis
  image: redis:7.4-alpine
  healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 2s, timeout: 2s, retries: 15}

x-node: &node
  <<: *redis
  command: [redis-server, --appendonly, "yes"]
  restart: unless-stopped

x-ha-proxy: &ha-proxy
  <<: *proxy
  profiles: [ha]
  networks: [ha]
  volumes: ["./conf/compose-ha.yaml:/etc/ringway/ringway.yaml:ro"]
  depends_on:
    etcd: {condition: service_healthy}
    sentinel-1: {condition: service_healthy}
    sentinel-2: {condition: service_healthy}
    sentinel-3: {condition: service_healthy}

# A failover is recorded in the servers' own files, so each is written once and kept in a volume. Sentinel needs
# addresses that outlive a stopped container's name.
x-sentinel: &sentinel
  <<: *redis
  profiles: [ha]
  networks: [ha]
  user: redis
  command:
    - sh
    - -c
    - |
      [ -e sentinel.conf ] ||
        printf '%s\n' 'sentinel monitor shard 172.28.0.10 6379 2' 'sentinel down-after-milliseconds shard 2000' > sentinel.conf
      exec redis-server sentinel.conf --sentinel
  healthcheck: {test: [CMD-SHELL, redis-cli -p 26379 sentinel ckquorum shard | grep -q ^OK], interval: 2s, retries: 15}
  depends_on:
    primary: {condition: service_healthy}
    replica: {condition: service_healthy}

services:
  proxy:
    <<: *proxy
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:6390:6390"]
    volumes: ["./conf/compose.yaml:/etc/ringway/ringway.yaml:ro", "state:/var/lib/ringway"]
    depends_on:
      node-a: {condition: service_healthy}
      node-b: {condition: service_healthy}
      node-c: {condition: service_healthy}
      spare: {condition: service_healthy}
  node-a: {<<: *node, volumes: ["node-a:/data"]}
  node-b: {<<: *node, volumes: ["node-b:/data"]}
  node-c: {<<: *node, volumes: ["node-c:/data"]}
  spare: {<<: *node, volumes: ["spare:/data"]}

  proxy-1: {<<: *ha-proxy, ports: ["127.0.0.1:6381:6380", "127.0.0.1:6391:6390"]}
  proxy-2: {<<: *ha-proxy, ports: ["127.0.0.1:6382:6380", "127.0.0.1:6392:6390"]}
  etcd:
    profiles: [ha]
    image: quay.io/coreos/etcd:v3.5.21
    networks: [ha]
    command:
      - etcd
      - --data-dir=/data
      - --auto-compaction-retention=1h
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    volumes: ["etcd:/data"]
    healthcheck: {test: [CMD, etcdctl, endpoint, health], interval: 2s, retries: 15}
  primary:
    <<: *redis
    profiles: [ha]
    user: redis
    command: [sh, -c, "touch redis.conf; exec redis-server redis.conf"]
    networks: {ha: {ipv4_address: 172.28.0.10}}
    volumes: ["primary:/data"]
  replica:
    <<: *redis
    profiles: [ha]
    user: redis
    command: [sh, -c, "[ -e redis.conf ] || echo replicaof 172.28.0.10 6379 > redis.conf; exec redis-server redis.conf"]
    networks: {ha: {ipv4_address: 172.28.0.11}}
    volumes: ["replica:/data"]
  sentinel-1: {<<: *sentinel, volumes: ["sentinel-1:/data"]}
  sentinel-2: {<<: *sentinel, volumes: ["sentinel-2:/data"]}
  sentinel-3: {<<: *sentinel, volumes: ["sentinel-3:/data"]}

networks:
  ha: {ipam: {config: [{subnet: 172.28.0.0/24, ip_range: 172.28.0.128/25}]}}

volumes:
  state:
  node-a:
  node-b:
  node-c:
  spare:
  etcd:
  primary:
  replica:
  sentinel-1:
  sentinel-2:
  sentinel-3:
