"""What an entry with `run_in = "app"` may not have."""

from schedsup.entries.keys import PLACE_KEYS, PROMPT_KEYS
from schedsup.entries.problems import Invalid, Report
from schedsup.entries.spec import EntrySpec
from schedsup_actors.model.jobs import Place

ONLY_IN_CODE = Invalid(
    '"app" is only for an entry that a program declares, and does not store',
    'use "worker" or "shared"; or add it in code, with stored=False',
)
_USE_A_WORKER = 'leave it out, or use run_in="worker"'


def check_app_entry(spec: EntrySpec, place: Place, report: Report) -> None:
    if spec.origin != "code":
        spec.fault(report, "run_in", ONLY_IN_CODE)
        return
    for key in (*PROMPT_KEYS, *PLACE_KEYS):
        # An inherited `user` too: the function would have more authority than it was given.
        if spec.sets(key) or (key == "user" and place.user is not None):
            message = 'cannot be used with run_in="app", which runs in the program\'s own process'
            spec.fault(report, key, Invalid(message, _USE_A_WORKER))
