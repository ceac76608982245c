groups:
  - name: compilecache-store
    rules:
      - alert: CompileCacheStoreDown
        expr: absent(compilecache_builtin_capacity_bytes)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The built-in store is not serving, so new pods start cold.
      - alert: CompileCacheStoreFailing
        expr: sum by (code) (increase(compilecache_builtin_requests_total{code=~"503|507"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The built-in store keeps answering {{ $labels.code }}. For 507 enlarge it; for 503 see its log."
      - alert: CompileCacheStoreDroppingKeys
        expr: sum by (namespace) (increase(compilecache_builtin_dropped_keys_total[1h])) > 10
        labels: {severity: info}
        annotations:
          summary: "The built-in store is full, and drops many keys of {{ $labels.namespace }}."
