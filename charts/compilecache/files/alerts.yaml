groups:
  - name: compilecache
    rules:
      - alert: CompileCacheOperatorDown
        expr: absent(compilecache_certificate_expiry_timestamp_seconds > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the compilecache operator is serving, so new pods start cold.
      - alert: CompileCacheNoLeader
        expr: max(compilecache_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease, so status is stale and nothing heals. See the operator's log.
      - alert: CompileCacheNotReady
        expr: max by (namespace, cache, reason) (compilecache_condition{condition="Ready", reason!="Disabled"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "CompileCache {{ $labels.namespace }}/{{ $labels.cache }} is not Ready: {{ $labels.reason }}."
      - alert: CompileCacheDegraded
        expr: max by (namespace, cache, reason) (compilecache_condition{condition="Degraded"}) == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "CompileCache {{ $labels.namespace }}/{{ $labels.cache }} is Degraded: {{ $labels.reason }}."
      - alert: CompileCacheWebhookSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(compilecache_webhook_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The compilecache webhook is close to its timeout, past which pods start cold.
      - alert: CompileCacheCertificateExpiring
        expr: min(compilecache_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The compilecache webhook's certificate expires within a week.
