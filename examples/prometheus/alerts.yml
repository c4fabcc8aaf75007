# Alerts on the /metrics of `gobblin serve`, which knows of jobs that have exited or never started.
groups:
  - name: gobblin
    rules:
      - alert: GobblinJobFailed
        expr: gobblin_history_last_run_state{gobblin_state="FAILED"} == 1
        annotations:
          summary: The last run of {{ $labels.gobblin_job_name }} failed.

      # For nightly jobs: a day, and two hours to spare.
      - alert: GobblinJobStale
        expr: time() - gobblin_history_last_success_timestamp_seconds > 26 * 3600
        for: 15m
        annotations:
          summary: "{{ $labels.gobblin_job_name }} has not succeeded for 26 hours."

      - alert: GobblinJobEmpty
        expr: >
          gobblin_history_last_run_records == 0
          and ignoring (gobblin_state) gobblin_history_last_run_state{gobblin_state="COMMITTED"} == 1
        annotations:
          summary: The last run of {{ $labels.gobblin_job_name }} committed no records.

      # While the history is out of reach, none of the rules above can fire.
      - alert: GobblinHistoryDown
        expr: up{job="gobblin"} == 0
        for: 5m
        annotations:
          summary: The history of runs cannot be read.
