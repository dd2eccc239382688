"""`precheck`, `input` and `verify`: the steps of one attempt, before and after the job itself."""

from enum import IntEnum, auto

from msgspec.structs import replace

from schedsup_actors.model.definitions import Guards
from schedsup_actors.model.jobs import Agent, Command, Job, Secret
from schedsup_actors.model.wire import ABORTED, INPUT_TOO_LARGE, Finished, Launch

NOTHING_TO_DO = 1  # a precheck's exit code

_SELF_EXPLAINING = (ABORTED, INPUT_TOO_LARGE)
_NO_TEXT = Secret("")
_NO_COMMAND = Command(())


class Step(IntEnum):
    PRECHECK = auto()
    INPUT = auto()
    JOB = auto()
    VERIFY = auto()


def first(guards: Guards | None, *, prechecked: bool = False, has_input: bool = False) -> Step:
    """Where an attempt starts."""
    if guards and guards.precheck and not prechecked:
        return Step.PRECHECK
    return Step.INPUT if guards and guards.input and not has_input else Step.JOB


def following(step: Step, guards: Guards | None) -> Step | None:
    """What comes after a step that has completed."""
    if step < Step.JOB:
        return first(guards, prechecked=True, has_input=step is Step.INPUT)
    return Step.VERIFY if step is Step.JOB and guards and guards.verify else None


def job_for(step: Step, job: Job, guards: Guards | None) -> Job:
    """A check gets no prompt, but its output is as private as the run's: it may quote the agent."""
    if step is Step.JOB or guards is None:
        return job
    commands = {Step.PRECHECK: guards.precheck, Step.INPUT: guards.input}
    command = commands.get(step, guards.verify)
    command = _NO_COMMAND if isinstance(command, str) else command
    assert command is not None
    prompt = None if job.prompt is None else _NO_TEXT
    return Job(command, job.place, prompt, mode=job.mode, scope=job.scope, payload=job.payload)


def is_in_worktree(step: Step, job: Job) -> bool:
    """What comes before the job runs in the user's checkout, so a skipped run makes none."""
    return step >= Step.JOB and type(job.runner) is Agent and job.runner.worktree


def with_input(job: Job, given: Secret) -> Job:
    """It follows the prompt, or stands in for one, and is as private."""
    prompt = given if job.prompt is None else Secret(f"{job.prompt.text}\n\n{given.text}")
    return replace(job, prompt=prompt)


def gathering(launch: Launch, guards: Guards) -> Launch:
    """The launch of the step that gets the input."""
    return replace(launch, gathers="upstream" if guards.input == "upstream" else "stdout")


def finds_nothing_to_do(step: Step, report: Finished) -> bool:
    if step is Step.INPUT:
        return report.state == "completed" and report.input is None
    # Python and Node also exit with 1 when they crash.
    says_so = (report.error_code, report.exit_code) == ("exit", NOTHING_TO_DO)
    return step is Step.PRECHECK and says_so and not report.traceback


def blame(step: Step, report: Finished) -> Finished:
    """Say that it was a check that failed, and not the job."""
    if step is Step.JOB or report.state != "failed" or report.error_code in _SELF_EXPLAINING:
        return report
    return replace(report, error_code=step.name.lower())
