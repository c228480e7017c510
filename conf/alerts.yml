# Prometheus alert rules. RingwayDown expects the scrape job to be called `ringway`.
groups:
  - name: ringway
    rules:
      - alert: RingwayDown
        expr: up{job="ringway"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: RingwayNodeDown
        expr: ringway_node_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach node {{ $labels.node }}"
          description: Commands for its keys get NODEDOWN. `ringway node list` gives the cause.

      - alert: RingwayTransactionInDoubt
        expr: ringway_transactions_in_doubt > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} transactions of {{ $labels.instance }} wait for a node"
          description: Their keys get NODEDOWN. PROXY TRANSACTIONS names the node, and PROXY RESOLVE decides one without it.

      - alert: RingwayFailingCommands
        expr: |
          sum without (code) (rate(ringway_errors_total{code=~"NODEDOWN|UNCERTAIN|OOM|LOADING|READONLY|BUSY"}[5m]))
            / sum without (command) (rate(ringway_commands_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nodes fail {{ $value | humanizePercentage }} of the commands of {{ $labels.instance }}"

      - alert: RingwaySlowNode
        expr: histogram_quantile(0.99, rate(ringway_node_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} takes {{ $value | humanizeDuration }} at p99"
          description: See SLOWLOG GET, and `ringway hotkeys --by bytes` for a big key.

      - alert: RingwayReplicaLost
        expr: ringway_node_replicas < max_over_time(ringway_node_replicas[1h])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down to {{ $value }} replicas"

      - alert: RingwayReplicaBehind
        expr: ringway_replica_lag_seconds > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of node {{ $labels.node }} is {{ $value | humanizeDuration }} behind"

      - alert: RingwayUnevenLoad
        expr: |
          rate(ringway_node_requests_total[5m]) > 1000
            and rate(ringway_node_requests_total[5m]) / ringway_node_share_ratio
              > ignoring (node) group_left 1.5 * sum without (node) (rate(ringway_node_requests_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} takes half as much again as its share of the requests"
          description: "`ringway hotkeys` shows whether one key is the cause."

      - alert: RingwayKeyUnderShield
        expr: ringway_shielded_keys > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A key crowds its node, and its commands wait in {{ $labels.instance }}"
          description: "`ringway hotkeys` names it. Other keys are served, but its own clients are slow."

      - alert: RingwayThrottling
        expr: rate(ringway_throttled_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clamps on {{ $labels.instance }} refuse {{ $value | humanize }} commands a second"

      - alert: RingwayNearClientLimit
        expr: ringway_clients / ringway_clients_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.clients"

      - alert: RingwayNearLinkLimit
        expr: ringway_dedicated_links / ringway_dedicated_links_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.dedicated_links"

      - alert: RingwaySheddingClients
        expr: increase(ringway_shed_clients_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closed clients that passed a limit on buffers"

      - alert: RingwayResizeStuck
        expr: |
          ringway_resize_elapsed_seconds > 900
            and ignoring (state) ringway_resize_state{state="idle"} == 0
            and changes(ringway_resize_copied_keys[15m]) + changes(ringway_resize_cleaned_keys[15m]) == 0
        labels: {severity: warning}
        annotations:
          summary: A resize has made no progress for 15 minutes
          description: PROXY STATUS says what it waits for, and PROXY ABORT drops it.

      - alert: RingwayResizeUndone
        expr: ringway_resize_undone == 1 and changes(ringway_resize_undone[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A resize was undone
          description: PROXY STATUS gives the cause.

      - alert: RingwayResizeIncomplete
        expr: ringway_resize_incomplete == 1 and changes(ringway_resize_incomplete[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A resize was committed with an error
          description: PROXY STATUS gives the error.

      - alert: RingwayStoreDown
        expr: ringway_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store of its state"
          description: It goes on serving, but once its lease has lapsed it opens no new links to the nodes.
