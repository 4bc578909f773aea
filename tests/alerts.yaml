# For promtool: a day on which all is well raises no alert, and a bad day raises each.
rule_files: [../config/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'sluice_leader{component="manager", instance="a"}', values: 1x70}
      - {series: 'sluice_leader{component="manager", instance="b"}', values: 0x70}
      - {series: 'sluice_leader{component="vkubelet"}', values: 1x70}
      - {series: 'sluice_cache_staleness_seconds', values: 0x70}
      - {series: 'sluice_api_requests_total{method="GET", code="200"}', values: 0+10x70}
      - {series: 'sluice_api_requests_total{method="GET", code="404"}', values: 0+10x70}
      - {series: 'sluice_reconciles_total{queue="Host", result="conflict"}', values: 0+1x70}
      - {series: 'sluice_bridge_up{bridge="default/hpc"}', values: 1x70}
      - {series: 'sluice_slurm_up{bridge="default/hpc"}', values: 1x70}
      - {series: 'sluice_moves{phase="Draining"}', values: 1x70}
      - {series: 'sluice_certificate_expiry_timestamp_seconds{certificate="kubelet-port"}', values: 0x70}
      - {series: 'sluice_certificate_expiry_timestamp_seconds{certificate="bridge-client"}', values: 16000000x70}
      - {series: 'sluice_certificate_expiry_timestamp_seconds{certificate="bridge-authority"}', values: 160000000x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 65m, exp_samples: []}
  - name: a bad day
    interval: 1m
    input_series:
      - {series: 'sluice_leader{component="manager"}', values: 0x70}
      - {series: 'sluice_cache_staleness_seconds', values: 0+60x70}
      - {series: 'sluice_api_requests_total{method="GET", code="200"}', values: 0+10x70}
      - {series: 'sluice_api_requests_total{method="GET", code="0"}', values: 0+10x70}
      - {series: 'sluice_reconciles_total{queue="Host", result="error"}', values: 0+1x70}
      - {series: 'sluice_queue_depth{queue="Pod"}', values: 500x70}
      - {series: 'sluice_bridge_up{bridge="default/a"}', values: 0x70}
      - {series: 'sluice_slurm_up{bridge="default/a"}', values: 0x70}
      - {series: 'sluice_bridge_up{bridge="default/b"}', values: 1x70}
      - {series: 'sluice_slurm_up{bridge="default/b"}', values: 0x70}
      - {series: 'sluice_slurm_node_faults{cluster="default/a", reason="NodeOutOfService"}', values: 1x70}
      - {series: 'sluice_hosts{phase="Quarantined"}', values: 1x70}
      - {series: 'sluice_hosts_not_ready{reason="Unreachable"}', values: 2x70}
      - {series: 'sluice_moves{phase="Joining"}', values: 1x70}
      - {series: 'sluice_moves_ended_total{phase="Failed"}', values: 0x50 1x20}
      - {series: 'sluice_certificate_expiry_timestamp_seconds{certificate="bridge-client"}', values: 86400x70}
      - {series: 'sluice_certificate_expiry_timestamp_seconds{certificate="bridge-authority"}', values: 9000000x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}) == 1)
        eval_time: 65m
        exp_samples: [{labels: "{}", value: 15}]
