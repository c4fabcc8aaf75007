# promtool test rules examples/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - { series: 'gobblin_history_last_run_state{gobblin_job_name="good",gobblin_state="COMMITTED"}', values: 1+0x330 }
      - { series: 'gobblin_history_last_run_state{gobblin_job_name="good",gobblin_state="FAILED"}', values: 0+0x330 }
      - { series: 'gobblin_history_last_run_records{gobblin_job_name="good"}', values: 900+0x330 }
      - { series: 'gobblin_history_last_success_timestamp_seconds{gobblin_job_name="good"}', values: 0+300x330 }
      - { series: 'gobblin_history_last_run_state{gobblin_job_name="broken",gobblin_state="COMMITTED"}', values: 0+0x330 }
      - { series: 'gobblin_history_last_run_state{gobblin_job_name="broken",gobblin_state="FAILED"}', values: 1+0x330 }
      - { series: 'gobblin_history_last_run_records{gobblin_job_name="broken"}', values: 0+0x330 }
      - { series: 'gobblin_history_last_success_timestamp_seconds{gobblin_job_name="broken"}', values: 0+0x330 }
      - { series: 'gobblin_history_last_run_state{gobblin_job_name="hollow",gobblin_state="COMMITTED"}', values: 1+0x330 }
      - { series: 'gobblin_history_last_run_records{gobblin_job_name="hollow"}', values: 0+0x330 }
      - { series: 'up{job="gobblin"}', values: 1+0x9 0+0x9 }
    alert_rule_test:
      - eval_time: 10m
        alertname: GobblinJobFailed
        exp_alerts:
          - exp_labels: { gobblin_job_name: broken, gobblin_state: FAILED }
            exp_annotations: { summary: The last run of broken failed. }
      - eval_time: 10m
        alertname: GobblinJobEmpty
        exp_alerts:
          - exp_labels: { gobblin_job_name: hollow }
            exp_annotations: { summary: The last run of hollow committed no records. }
      - { eval_time: 26h, alertname: GobblinJobStale }
      - eval_time: 27h
        alertname: GobblinJobStale
        exp_alerts:
          - exp_labels: { gobblin_job_name: broken }
            exp_annotations: { summary: broken has not succeeded for 26 hours. }
      - { eval_time: 30m, alertname: GobblinHistoryDown }
      - eval_time: 70m
        alertname: GobblinHistoryDown
        exp_alerts:
          - exp_labels: { job: gobblin }
            exp_annotations: { summary: The history of runs cannot be read. }
