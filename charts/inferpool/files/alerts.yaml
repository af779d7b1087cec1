# A Prometheus rule file. The chart wraps it in a PrometheusRule; without the operator, load it as is.
groups:
  - name: inferpool
    rules:
      - alert: InferpoolRoutersAbsent
        expr: absent(inferpool_router_body_budget_bytes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No router is scraped.
          description: Either all are down, or Prometheus does not select the ServiceMonitor.
      - alert: InferpoolOperatorAbsent
        expr: absent(inferpool_operator_pools)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator is not scraped.
          description: While it is down, pools neither change nor wake, and no new sidecar starts.
      - alert: InferpoolKeysUnreadable
        expr: inferpool_router_keys_readable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A router cannot read the API keys, and refuses every request.
          description: The log of {{ $labels.instance }} says what is wrong with the file.
      - alert: InferpoolRequestsFail
        expr: >-
          sum by (model) (rate(inferpool_router_requests_total{status=~"5.."}[5m]))
          / sum by (model) (rate(inferpool_router_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests for {{ $labels.model }} fail.'
          description: The routers log each failed request with its cause.
      - alert: InferpoolPoolHasNoWorker
        expr: >-
          sum by (pool) (inferpool_router_queued_requests) > 0
          unless sum by (pool) (inferpool_router_worker_ready) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests wait for {{ $labels.pool }}, which has no ready worker.
          description: '`kubectl describe ipool {{ $labels.pool }}` says why.'
      - alert: InferpoolRequestsRefused
        expr: >-
          sum by (model) (rate(inferpool_router_requests_total{status="429", model!=""}[5m]))
          / sum by (model) (rate(inferpool_router_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests for {{ $labels.model }} get 429.'
          description: The queue is full. Add workers, or limit the tenant that fills it.
      - alert: InferpoolQueueIsSlow
        expr: >-
          histogram_quantile(0.9,
          sum by (pool, le) (rate(inferpool_router_queue_wait_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Queued requests for {{ $labels.pool }} wait {{ $value | humanizeDuration }}.
          description: Raise its replicas or maxReplicas, or lower its targetConcurrency.
      - alert: InferpoolRepliesBreak
        expr: sum by (pool) (rate(inferpool_router_broken_replies_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replies from {{ $labels.pool }} are cut short, and not resumed.
          description: Look for workers that restart or run out of memory.
      - alert: InferpoolWorkersDieInMidStream
        expr: sum by (pool) (increase(inferpool_router_interrupted_streams_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.pool }} keep dying or hanging under streams.
          description: Callers notice little while streams resume. Look for restarts of its pods.
      - alert: InferpoolWorkerSetAside
        expr: max by (pool, worker) (inferpool_router_worker_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No router sends requests to {{ $labels.worker }} of {{ $labels.pool }}.
          description: '`inferpool status` shows its problem.'
      - alert: InferpoolKvCacheFull
        expr: avg by (inferpool_dev_pool) (inferpool_worker_kv_cache_usage_ratio) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The workers of {{ $labels.inferpool_dev_pool }} are short of KV memory.
          description: Sequences are paused and computed again. Give the pool memory or workers.
      - alert: InferpoolDiscoveryIsStale
        expr: inferpool_router_discovery_age_seconds > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The router {{ $labels.instance }} has lost the API server.
          description: It serves the workers that it knew, and hears of no new ones.
      - alert: InferpoolReconcilesFail
        expr: rate(inferpool_operator_reconcile_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to apply a pool.
          description: Its log names the pool and the cause.
