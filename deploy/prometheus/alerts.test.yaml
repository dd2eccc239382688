# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a standby alone is no owner
    interval: 1m
    input_series:
      - series: 'schedsup_owner{job="schedsup", instance="a"}'
        values: 1x19 stale
      - series: 'schedsup_owner{job="schedsup", instance="b"}'
        values: 0x40
    alert_rule_test:
      - {alertname: SchedsupHasNoOwner, eval_time: 19m}
      - {alertname: SchedsupHasNoOwner, eval_time: 25m}
      - alertname: SchedsupHasNoOwner
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, job: schedsup}
            exp_annotations:
              summary: "No schedsup supervisor is running the schedules"

  - name: nothing answers
    interval: 1m
    input_series:
      - series: 'schedsup_owner{job="schedsup", instance="a"}'
        values: 1x4 stale
    alert_rule_test:
      - {alertname: SchedsupHasNoOwner, eval_time: 10m}
      - alertname: SchedsupHasNoOwner
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: schedsup}
            exp_annotations:
              summary: "No schedsup supervisor is running the schedules"

  - name: a failure alerts for a while
    interval: 1m
    input_series:
      - series: 'schedsup_runs_total{state="failed"}'
        values: 0x9 1x30
      - series: 'schedsup_runs_total{state="completed"}'
        values: 0+1x40
    alert_rule_test:
      - {alertname: SchedsupRunFailed, eval_time: 9m}
      - alertname: SchedsupRunFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations:
              summary: "A run failed. See `schedsup history`"
      - {alertname: SchedsupRunFailed, eval_time: 30m}

  - name: a lost run alerts, also if the first scrape already has it
    interval: 1m
    input_series:
      - series: 'schedsup_runs_total{state="indeterminate"}'
        values: 1x29 2x10
    alert_rule_test:
      - alertname: SchedsupRunIndeterminate
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, state: indeterminate}
            exp_annotations:
              summary: "A run's fate is unknown, and it will not be repeated"
      - {alertname: SchedsupRunIndeterminate, eval_time: 25m}
      - alertname: SchedsupRunIndeterminate
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, state: indeterminate}
            exp_annotations:
              summary: "A run's fate is unknown, and it will not be repeated"

  - name: a miss alerts, and a precheck's skip does not
    interval: 1m
    input_series:
      - series: 'schedsup_decisions_total{disposition="skipped", reason="missed"}'
        values: _x10 1x29 2x10
      - series: 'schedsup_decisions_total{disposition="skipped", reason="precheck"}'
        values: 0+1x50
    alert_rule_test:
      - {alertname: SchedsupOccurrencesDropped, eval_time: 9m}
      - alertname: SchedsupOccurrencesDropped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, disposition: skipped, reason: missed}
            exp_annotations:
              summary: "Occurrences were skipped: missed"
      - {alertname: SchedsupOccurrencesDropped, eval_time: 35m}
      - alertname: SchedsupOccurrencesDropped
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning, disposition: skipped, reason: missed}
            exp_annotations:
              summary: "Occurrences were skipped: missed"

  - name: a schedule stops succeeding
    interval: 1m
    input_series:
      - series: 'schedsup_schedule_last_success_timestamp_seconds{schedule="backup"}'
        values: 60x1600
      - series: 'schedsup_schedule_last_success_timestamp_seconds{schedule="sync"}'
        values: 0+60x1600
    alert_rule_test:
      - {alertname: SchedsupScheduleStale, eval_time: 25h}
      - alertname: SchedsupScheduleStale
        eval_time: 26h5m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: backup}
            exp_annotations:
              summary: "backup has not succeeded for 26 hours"

  - name: a floor is ahead of the clock
    interval: 1m
    input_series:
      - series: 'schedsup_floor_ahead_timestamp_seconds'
        values: 0x4 31536000x5
    alert_rule_test:
      - {alertname: SchedsupFloorAhead, eval_time: 4m}
      - alertname: SchedsupFloorAhead
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The clock was ahead, and holds a schedule back. See `schedsup status`"

  - name: runs become late
    interval: 1m
    input_series:
      - series: 'schedsup_lateness_seconds_bucket{le="1"}'
        values: 0+10x30 300x40
      - series: 'schedsup_lateness_seconds_bucket{le="60"}'
        values: 0+10x71
      - series: 'schedsup_lateness_seconds_bucket{le="+Inf"}'
        values: 0+10x71
    alert_rule_test:
      - {alertname: SchedsupRunsLate, eval_time: 30m}
      - alertname: SchedsupRunsLate
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A tenth of the runs start over 5 s late"

  - name: the disk becomes slow
    interval: 1m
    input_series:
      - series: 'schedsup_journal_commit_seconds_bucket{le="0.1"}'
        values: 0+10x30 300x40
      - series: 'schedsup_journal_commit_seconds_bucket{le="1"}'
        values: 0+10x71
      - series: 'schedsup_journal_commit_seconds_bucket{le="+Inf"}'
        values: 0+10x71
    alert_rule_test:
      - {alertname: SchedsupJournalSlow, eval_time: 30m}
      - alertname: SchedsupJournalSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The state's disk is slow, and every run waits for it"

  - name: one restart is borne, and a series of them is not
    interval: 1m
    input_series:
      - series: 'schedsup_actor_restarts_total{actor="launcher"}'
        values: 0x4 1x20 2+1x5
    alert_rule_test:
      - {alertname: SchedsupActorRestarting, eval_time: 10m}
      - alertname: SchedsupActorRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, actor: launcher}
            exp_annotations:
              summary: "The launcher keeps restarting"

  - name: the outbox stays full
    interval: 1m
    input_series:
      - series: 'schedsup_outbox_pending'
        values: 1x10 0 1x40
    alert_rule_test:
      - {alertname: SchedsupAlertsUndelivered, eval_time: 35m}
      - alertname: SchedsupAlertsUndelivered
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Notifications are waiting to be delivered"

  - name: log lines are dropped
    interval: 1m
    input_series:
      - series: 'schedsup_log_dropped_total'
        values: 0x9 500x5
    alert_rule_test:
      - {alertname: SchedsupLogDropped, eval_time: 9m}
      - alertname: SchedsupLogDropped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nothing is reading schedsup's log, and lines were dropped"
