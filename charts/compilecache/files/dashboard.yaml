# A Grafana dashboard. The chart turns it into JSON.
uid: compilecache
title: compilecache
schemaVersion: 39
time: {from: now-24h, to: now}
templating:
  list:
    - {name: source, type: datasource, query: prometheus}
    - name: namespace
      type: query
      datasource: {uid: $source}
      query: label_values(compilecache_pods, namespace)
      includeAll: true
      multi: true
      refresh: 2
    - name: cache
      type: query
      datasource: {uid: $source}
      query: label_values(compilecache_pods, cache)
      includeAll: true
      multi: true
      refresh: 2
panels:
  - title: Start-up time saved
    type: stat
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 0, w: 8, h: 4}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - instant: true
        expr: >-
          sum(increase(compilecache_saved_seconds_total{namespace=~"$namespace", cache=~"$cache"}[$__range]))
  - title: Accelerator time saved
    type: stat
    datasource: {uid: $source}
    gridPos: {x: 8, "y": 0, w: 8, h: 4}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - instant: true
        expr: >-
          sum(increase(compilecache_saved_accelerator_seconds_total{namespace=~"$namespace", cache=~"$cache"}[$__range]))
  - title: Hit rate of loads
    type: stat
    datasource: {uid: $source}
    gridPos: {x: 16, "y": 0, w: 8, h: 4}
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - instant: true
        expr: >-
          sum(increase(compilecache_loads_total{namespace=~"$namespace", cache=~"$cache", result="loaded"}[$__range]))
          / sum(increase(compilecache_loads_total{namespace=~"$namespace", cache=~"$cache"}[$__range]))
  - title: Pods
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - legendFormat: "{{state}}"
        expr: >-
          sum by (state) (max by (namespace, cache, state) (compilecache_pods{namespace=~"$namespace", cache=~"$cache"}))
  - title: Mean time to Ready, past hour
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - legendFormat: "{{start}}"
        expr: >-
          sum by (start) (increase(compilecache_startup_seconds_sum{namespace=~"$namespace", cache=~"$cache"}[1h]))
          / sum by (start) (increase(compilecache_startup_seconds_count{namespace=~"$namespace", cache=~"$cache"}[1h]))
  - title: Loads in 10 minutes
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - legendFormat: "{{result}} {{reason}}"
        expr: >-
          sum by (result, reason) (increase(compilecache_loads_total{namespace=~"$namespace", cache=~"$cache"}[10m]))
  - title: Saves in 10 minutes
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - legendFormat: "{{result}} {{reason}}"
        expr: >-
          sum by (result, reason) (increase(compilecache_saves_total{namespace=~"$namespace", cache=~"$cache"}[10m]))
  - title: Transfer time, 90th percentile
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - legendFormat: "{{operation}}"
        expr: >-
          histogram_quantile(0.9, sum by (le, operation) (rate(compilecache_transfer_seconds_bucket{namespace=~"$namespace", cache=~"$cache"}[1h])))
  - title: Transferred
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 12, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: Bps}}
    targets:
      - legendFormat: "{{operation}}"
        expr: >-
          sum by (operation) (rate(compilecache_transferred_bytes_total{namespace=~"$namespace", cache=~"$cache"}[10m]))
  - title: Store size
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: bytes}}
    targets:
      - legendFormat: "{{namespace}}/{{cache}}"
        expr: >-
          max by (namespace, cache) (compilecache_store_bytes{namespace=~"$namespace", cache=~"$cache"})
  - title: Degraded
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - legendFormat: "{{namespace}}/{{cache}} {{reason}}"
        expr: >-
          max by (namespace, cache, reason) (compilecache_condition{condition="Degraded", namespace=~"$namespace", cache=~"$cache"})
  - title: Admissions in 10 minutes
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 0, "y": 36, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - legendFormat: "{{outcome}}"
        expr: >-
          sum by (outcome) (increase(compilecache_admissions_total[10m]))
  - title: Webhook time, 99th percentile
    type: timeseries
    datasource: {uid: $source}
    gridPos: {x: 12, "y": 36, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - legendFormat: "{{webhook}}"
        expr: >-
          histogram_quantile(0.99, sum by (le, webhook) (rate(compilecache_webhook_seconds_bucket[10m])))
