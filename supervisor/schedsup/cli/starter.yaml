# `schedsup check` explains this file, and `schedsup run` runs it.
# Relative paths start at this folder, and jobs run in it.

defaults:
  # timezone: Europe/London     # by default, the host's

# A session runs one thing at a time. Its command gets each prompt on stdin.
sessions:
  # review:
  #   command: [llm]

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

  # - name: standup
  #   when: "30 9 * * mon-fri"
  #   session: review
  #   prompt: Suggest three questions for today's stand-up.
