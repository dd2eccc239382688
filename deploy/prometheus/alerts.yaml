# The scrape job is taken to be named `schedsup`. See docs/monitoring.md for the metrics.
groups:
  - name: schedsup
    rules:
      - alert: SchedsupHasNoOwner
        # A standby is up too, so `up` does not say that anything is being scheduled.
        expr: max by (job) (schedsup_owner) == 0 or absent(schedsup_owner{job="schedsup"})
        for: 10m  # longer than a drain and a restart
        labels: {severity: critical}
        annotations:
          summary: No schedsup supervisor is running the schedules

      - alert: SchedsupRunFailed
        expr: increase(schedsup_runs_total{state="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A run failed. See `schedsup history`

      - alert: SchedsupRunIndeterminate
        # Recovery counts these before the first scrape of a new process: no increase is seen.
        expr: |
          increase(schedsup_runs_total{state="indeterminate"}[15m]) > 0
          or (
            schedsup_runs_total{state="indeterminate"} > 0
            unless schedsup_runs_total{state="indeterminate"} offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: A run's fate is unknown, and it will not be repeated

      - alert: SchedsupOccurrencesDropped
        # As above, for what was missed while schedsup was down, and for a reason's first use.
        expr: |
          increase(schedsup_decisions_total{disposition=~"skipped|rejected", reason!="precheck"}[15m]) > 0
          or (
            schedsup_decisions_total{disposition=~"skipped|rejected", reason!="precheck"} > 0
            unless schedsup_decisions_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "Occurrences were {{ $labels.disposition }}: {{ $labels.reason }}"

      - alert: SchedsupScheduleStale
        # This suits schedules that are due daily or more often. Select by `schedule` for others.
        # The metric is served only with the bearer, or under `public_metrics`.
        expr: time() - schedsup_schedule_last_success_timestamp_seconds > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedule }} has not succeeded for 26 hours"

      - alert: SchedsupFloorAhead
        expr: schedsup_floor_ahead_timestamp_seconds > 0
        labels: {severity: critical}
        annotations:
          summary: The clock was ahead, and holds a schedule back. See `schedsup status`

      - alert: SchedsupRunsLate
        # Waiting for a session counts: raise the bound if your runs queue by design.
        expr: histogram_quantile(0.9, rate(schedsup_lateness_seconds_bucket[15m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the runs start over 5 s late

      - alert: SchedsupJournalSlow
        expr: histogram_quantile(0.9, rate(schedsup_journal_commit_seconds_bucket[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The state's disk is slow, and every run waits for it

      - alert: SchedsupActorRestarting
        expr: increase(schedsup_actor_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.actor }} keeps restarting"

      - alert: SchedsupAlertsUndelivered
        expr: schedsup_outbox_pending > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Notifications are waiting to be delivered

      - alert: SchedsupLogDropped
        expr: increase(schedsup_log_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Nothing is reading schedsup's log, and lines were dropped
