"""Self-schedules: the later runs that a run asks for, with `schedule_self`."""
