# `schedsup check` explains this file, and `schedsup run` runs it.
# Relative paths start at this folder, and jobs run in it.

defaults:
  # timezone: Europe/London     # by default, the host's

entries:
  - name: hello
    when: "every 10s"           # or "30 9 * * mon-fri", "@daily", "at 2030-03-01 09:00"
    command: echo Hello from $SCHEDSUP_SCHEDULE, due at $SCHEDSUP_SCHEDULED_FOR

  # - name: backup
  #   when: "@daily"
  #   command: pg_dump shop > shop.sql
  #   timeout: 30m
  #   retries: 2
  #   catch_up: once            # after downtime: skip, once, all or a number

  # - name: cleanup
  #   when: "0 3 * * sun"
  #   python: jobs:cleanup      # cleanup() in jobs.py, beside this file
  #   kwargs: { days: 30 }

  # An agent is read-only unless its mode says otherwise. `schedsup logs standup` shows its answer.
  # - name: standup
  #   when: "30 9 * * mon-fri"
  #   agent: "claude"           # claude, codex or pi
  #   prompt: Say in five lines what is in this folder, and what changed lately.
  #   daily_runs: 5
