# Example rules for Prometheus. They expect the daemons in a job called varve.
groups:
  - name: varve
    rules:
      - alert: VarveDown
        expr: up{job="varve"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer, and a PostgreSQL source keeps its log meanwhile."}
      - alert: VarveMissing
        expr: absent(up{job="varve"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No daemon is found to scrape, and a PostgreSQL source keeps its log meanwhile."}
      - alert: VarveFlowFailing
        expr: max without (state) (varve_flow_state{state=~"retrying|failed"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The flow {{ $labels.flow }} is failing. varve status gives the error and its fix."}
      - alert: VarveSlotHoldsTooMuchLog
        expr: varve_source_retention_warning == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The slot of {{ $labels.flow }} may fill the source's disk, or be given up."}
      - alert: VarveLagging
        expr: varve_lag_seconds > 300 and ignoring (state) varve_flow_state{state="copying"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The flow {{ $labels.flow }} is {{ $value | humanizeDuration }} behind."}
      - alert: VarveTableSuspended
        expr: varve_suspended_tables > 0
        labels: {severity: warning}
        annotations: {summary: "A table of {{ $labels.flow }} gets no history until it is resynced."}
      - alert: VarveBadRecords
        expr: increase(varve_bad_records_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The flow {{ $labels.flow }} is putting records in quarantine."}
      - alert: VarveLateRecords
        expr: increase(varve_late_records_total[15m]) > 0
        labels: {severity: info}
        annotations: {summary: "Records come too late for {{ $labels.flow }}."}
      - alert: VarveSlowCommits
        expr: histogram_quantile(0.9, rate(varve_commit_seconds_bucket[15m])) > 15
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The target of {{ $labels.flow }} takes {{ $value | humanizeDuration }} to commit."}
