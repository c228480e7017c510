# The proxy of docker-compose.yml.
listen: 0.0.0.0:6380
http: 0.0.0.0:6390
# A published port's clients do not come from the container's loopback. Add `users` before publishing it any wider.
protected_mode: false
nodes:
  - {name: a, address: "node-a:6379"}
  - {name: b, address: "node-b:6379"}
  - {name: c, address: "node-c:6379"}
