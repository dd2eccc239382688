"""`precheck` and `verify`: the steps of one attempt, before and after the job itself."""

from enum import IntEnum, auto

from msgspec.structs import replace

from schedsup_actors.model.definitions import Guards
from schedsup_actors.model.jobs import Agent, Job, Secret
from schedsup_actors.model.wire import ABORTED, Finished

NOTHING_TO_DO = 1  # a precheck's exit code

_NO_TEXT = Secret("")


class Step(IntEnum):
    PRECHECK = auto()
    JOB = auto()
    VERIFY = auto()


def following(step: Step, guards: Guards | None) -> Step | None:
    """What comes after a step that has completed."""
    if step is Step.PRECHECK:
        return Step.JOB
    return Step.VERIFY if step is Step.JOB and guards and guards.verify else None


def job_for(step: Step, job: Job, guards: Guards | None) -> Job:
    """A check gets no prompt, but its output is as private as the run's: it may quote the agent."""
    if step is Step.JOB or guards is None:
        return job
    command = guards.precheck if step is Step.PRECHECK else guards.verify
    assert command is not None
    prompt = None if job.prompt is None else _NO_TEXT
    return Job(command, job.place, prompt, mode=job.mode, scope=job.scope, payload=job.payload)


def is_in_worktree(step: Step, job: Job) -> bool:
    """What comes before the job runs in the user's checkout, so a skipped run makes none."""
    return step >= Step.JOB and type(job.runner) is Agent and job.runner.worktree


def finds_nothing_to_do(step: Step, report: Finished) -> bool:
    """Python and Node also exit with 1 when they crash."""
    says_so = (report.error_code, report.exit_code) == ("exit", NOTHING_TO_DO)
    return step is Step.PRECHECK and says_so and not report.traceback


def blame(step: Step, report: Finished) -> Finished:
    """Say that it was a check that failed, and not the job."""
    if step is Step.JOB or report.state != "failed" or report.error_code == ABORTED:
        return report
    return replace(report, error_code=step.name.lower())
