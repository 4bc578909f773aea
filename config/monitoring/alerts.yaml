# Example rules for Prometheus. With its operator, this is the spec of a PrometheusRule.
groups:
  - name: sluice
    rules:
      # Where clusters are only attached, there is no manager: drop this one.
      - alert: SluiceManagerHasNoLeader
        expr: absent(sluice_leader{component="manager"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No manager is at work. Jobs go on, but no Host is claimed, drained or moved.
      - alert: SluiceVirtualKubeletHasNoLeader
        expr: absent(sluice_leader{component="vkubelet"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No virtual kubelet is at work. Jobs go on, but no pod starts or is updated.
      - alert: SluiceCacheStale
        expr: sluice_cache_staleness_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not heard from a watch for two minutes."
      - alert: SluiceApiErrors
        expr: |
          sum without (method, code) (rate(sluice_api_requests_total{code=~"0|401|403|429|5.."}[5m]))
            / sum without (method, code) (rate(sluice_api_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the API requests of {{ $labels.instance }} fail. Run `sluice doctor`.
      - alert: SluiceReconcilesFail
        expr: rate(sluice_reconciles_total{result="error"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles of {{ $labels.queue }} keep failing. The log has the cause.
      - alert: SluiceQueueBacklog
        expr: sluice_queue_depth > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} does not empty.
      - alert: SluiceBridgeDown
        expr: sluice_bridge_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The bridge of {{ $labels.bridge }} does not answer. Run `sluice doctor`.
      - alert: SluiceSlurmDown
        expr: sluice_slurm_up == 0 and sluice_bridge_up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: slurmctld of {{ $labels.bridge }} does not answer its bridge.
      - alert: SluiceSlurmNodeNeedsAPerson
        expr: sluice_slurm_node_faults > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} report {{ $labels.reason }}. Run `sluice doctor`."
      - alert: SluiceHostQuarantined
        expr: sluice_hosts{phase="Quarantined"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Host could not be verified clean. `kubectl get hosts` shows which.
      - alert: SluiceHostUnreachable
        expr: sluice_hosts_not_ready{reason=~"Unreachable|AuthenticationFailed|HostKeyChanged"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Hosts report {{ $labels.reason }}. Run `sluice doctor`."
      # Draining is left out, as it lasts as long as the jobs do.
      - alert: SluiceMoveStuck
        expr: sluice_moves{phase=~"Releasing|Cleaning|Joining"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Moves have been in {{ $labels.phase }} for an hour. `sluice status` says why.
      - alert: SluiceMoveFailed
        expr: increase(sluice_moves_ended_total{phase="Failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A move has failed. The Host's events say why.
      - alert: SluiceCertificateEnding
        expr: (sluice_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.certificate }} ends within two weeks. Run `sluice doctor`.
      # Early, as the remedy can need an empty cluster.
      - alert: SluiceAuthorityEnding
        expr: |
          sluice_certificate_expiry_timestamp_seconds{certificate="bridge-authority"} - time()
            < 365 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controllers of {{ $labels.bridge }} must be replaced within a year. Run `sluice doctor`.
