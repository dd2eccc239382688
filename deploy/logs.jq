# Recipes for schedsup's JSON log:  jq -nrR -L deploy 'include "logs"; failures' < schedsup.log

# Container logs and journald mix in lines that are not JSON.
def events: inputs | fromjson? | objects;

def finished: events | select(.event == "run.finished");

# Runs that failed, or whose fate is unknown.
def failures:
  finished | select(.state != "completed")
  | [.scheduled_for, .schedule, .state, .error_code, .exit_code] | @tsv;

# Occurrences that did not run: why, and how many.
def dropped:
  events | select(.event == "trigger.skipped" or .event == "trigger.rejected")
  | [.scheduled_for, .schedule, .reason, .count // 1] | @tsv;

# What a schedule, or one run, printed.
def output($name):
  events | select(.event == "run.output" and (.schedule == $name or .ticket == $name)) | .line;

# Runs that started at least this late.
def late($ms):
  events | select(.event == "run.started" and .late_ms >= $ms)
  | [.scheduled_for, .schedule, .late_ms] | @tsv;

# For each schedule: its runs, those that did not complete, and the longest in ms.
def summary:
  reduce finished as $run ({};
    .[$run.schedule] |= [
      .[0] + 1,
      .[1] + (if $run.state == "completed" then 0 else 1 end),
      ([.[2], $run.duration_ms] | max)
    ])
  | to_entries | sort_by(.key)[] | [.key] + .value | @tsv;
