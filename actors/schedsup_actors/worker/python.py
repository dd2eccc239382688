"""The Python worker: it calls functions, one at a time.

It is handed runs in batches, and one token for each but the first. It takes a token before it
starts a run, and the supervisor can take them too: that is how the rest of a batch is withdrawn
from behind a slow run, with no help from this process.

A worker serves either runs that have a prompt or runs that have none, so nothing that the former
leave in a buffer, a thread or an exit handler can reach the log.

One that has a `user` is handed a run at a time, and leaves its output for the supervisor to keep.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

from schedsup_actors.model.jobs import Python
from schedsup_actors.model.run import PAYLOAD_VARIABLE, step_variables, token_variables
from schedsup_actors.model.wire import (
    Finished,
    Imported,
    Launch,
    Ready,
    Report,
    Started,
)
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.worker import functions
from schedsup_actors.worker.batch_marks import receive_marks
from schedsup_actors.worker.early_orders import sleep_until
from schedsup_actors.worker.imports import ImportRecorder
from schedsup_actors.worker.link import Link, inherited_socket, ms_since, now_ms, take_tokens
from schedsup_actors.worker.linux import adopt_orphans, has_descendants
from schedsup_actors.worker.place import PlaceEntry
from schedsup_actors.worker.platform import system
from schedsup_actors.worker.process_state import Changes
from schedsup_actors.worker.python_env import restart_as_user
from schedsup_actors.worker.run_variables import RunVariables
from schedsup_actors.worker.streams import Streams, has_user

_FREEZE = system.SPARE_SIGNAL


class Worker:
    def __init__(self, link: Link, of_template: Changes | None) -> None:
        self._link = link
        self._pid = os.getpid()
        self._started_ms = now_ms()
        self._supervisor_alive = inherited_socket(int(sys.argv[2]), blocking=True)
        self._marks = receive_marks(self._supervisor_alive) if link.setup.has_marks else None
        if not has_user(link):
            self._tokens = inherited_socket(int(sys.argv[3]), blocking=False)
        del sys.argv[1:]  # a job that parses its command line must find it empty
        self._ready = False
        self._orphaned = False
        self._streams = Streams(link, are_open=of_template is not None)
        self._unstarted_threads = [self._watch_supervisor, self._streams.pump]
        self._changes = of_template or Changes()
        if link.setup.reports_imports:
            functions.around_import = ImportRecorder(self._report_imports).recording
        self._place = PlaceEntry(self._streams.pipes)
        if (place := link.setup.place) is not None:
            with suppress(SpawnError):  # each run says so
                self._place.enter(place)
        self._variables = RunVariables()
        self._is_fork = False
        system.after_fork(self._note_fork)

    def _report_imports(self, modules: list[str]) -> None:
        if not self._is_fork:
            with self._streams.lock:
                self._link.send([Imported(modules)])

    def _note_fork(self) -> None:
        self._is_fork = True
        self._link.socket.close()  # or it would hide the worker's death

    def _start_threads(self) -> None:
        while self._unstarted_threads:
            try:
                threading.Thread(target=self._unstarted_threads[-1], daemon=True).start()
            except RuntimeError as error:  # at the limit on processes
                raise SpawnError("spawn_failed", str(error)) from None
            self._unstarted_threads.pop()

    def serve(self) -> None:
        with suppress(SpawnError):  # each run tries again
            self._start_threads()
            for runner in self._link.setup.preload if self._place.is_entered else ():
                with suppress(BaseException):  # its run will show the error
                    functions.initialise(self._link.setup.worker_init)
                    functions.load(runner)
        self._streams.restore()
        self._streams.discard()
        self._ready = True
        self._link.send([Ready()])
        while (orders := self._link.receive()) is not None:
            self._run_batch([order for order in orders if isinstance(order, Launch)])

    def _run_batch(self, batch: list[Launch]) -> None:
        streams, link, marks = self._streams, self._link, self._marks
        reports: list[Report] = []
        self._variables.forget()
        for place, launch in enumerate(batch):
            if (at_ms := now_ms()) < launch.not_before_ms:
                at_ms, reports = self._wait_for(launch, reports), []
            if marks is None or not place:
                reports.append(Started(launch.id, at_ms, self._pid, self._started_ms))
            with streams.lock:
                if self._orphaned or (reports and not link.send(reports)):
                    return
                if marks is not None:
                    marks[place] = 2 * at_ms
                streams.launch = launch
            end = self._run(launch)
            reports = streams.close_run(end)
            # Before the report: once that is out, the tokens may be those of the next batch.
            if end.spent or launch is batch[-1] or not take_tokens(self._tokens, 1):
                break
            is_quiet = end.state == "completed" and not end.duration_ms and reports[0] is end
            if marks is not None and place and is_quiet:
                marks[place], reports = 2 * at_ms + 1, []
        if reports:
            link.send(reports)

    def _wait_for(self, launch: Launch, reports: list[Report]) -> int:
        if reports:
            self._link.send(reports)
        self._variables.set(launch)
        sleep_until(launch.not_before_ms)
        return now_ms()

    def _run(self, launch: Launch) -> Finished:
        job, started_s = launch.job, time.monotonic()
        assert isinstance(job.runner, Python)
        threads = 0
        if job.prompt is not None:
            threads = threading.active_count()
            adopt_orphans(True)
        self._variables.set(launch)
        state, error_code, exit_code = self._call(launch, job.runner)
        if self._is_fork:  # the job forked, and its child has returned
            os._exit(exit_code or int(state == "failed"))
        self._streams.restore()
        spent = not functions.reset_event_loop()
        if self._changes.undos:
            spent |= not self._changes.undo()
            self._streams.restore()
            self._variables.forget()
        if job.prompt is not None:  # what it leaves could print it into another session's output
            spent |= _has_leftovers(launch, threads)
        return Finished(launch.id, state, error_code, exit_code, ms_since(started_s), spent=spent)

    def _call(self, launch: Launch, runner: Python) -> functions.Outcome:
        try:
            if self._unstarted_threads:
                self._start_threads()
            self._place.enter(launch.job.place)
            if (inits := self._link.setup.worker_init) and (
                failed := functions.initialise_for(launch, inits)
            ):
                return failed
        except SpawnError as failure:
            print(f"schedsup: {failure}", file=sys.stderr)
            return "failed", failure.code, None
        finally:
            self._changes.undos.clear()  # the worker's own changes stand
        if launch.token is not None:  # undone with the run's changes
            os.environ.update(token_variables(launch, self._link.setup))
        if launch.upstream is not None:  # likewise
            os.environ.update(step_variables(launch))
        if launch.job.payload is not None:  # likewise
            with suppress(ValueError):  # Windows takes only 32,767 characters; `run` has them all
                os.environ[PAYLOAD_VARIABLE] = launch.job.payload.text
        outcome = functions.call(launch, runner)
        if self._place.hint and outcome[1] in ("import_failed", "exception"):
            print(f"schedsup: {self._place.hint}", file=sys.stderr)
        return outcome

    def _watch_supervisor(self) -> None:
        with suppress(OSError):
            self._supervisor_alive.recv(1)
        grace_s = self._link.setup.kill_after_ms / 1000
        with self._streams.lock:  # so that no run starts after this look
            self._orphaned, launch = True, self._streams.launch
        if launch is not None:
            from schedsup_actors.system.processes import ProcessSet, end_all

            # The job must not go on to its next step just because its child has been ended.
            system.signal_main_thread(_FREEZE)
            end_all([ProcessSet(launch.ticket, self._pid)], grace_s)
            system.kill_own_group()
        elif self._ready:
            time.sleep(grace_s)  # an idle worker exits by itself, after its exit handlers
        os._exit(1)


def _has_leftovers(launch: Launch, threads_before: int) -> bool:
    left = threading.active_count() > threads_before or has_descendants(launch.ticket)
    adopt_orphans(False)  # those of other runs would stay here as zombies
    return left


def main(of_template: Changes | None = None) -> None:
    """A template has opened the streams and wrapped the setters, before it imported anything."""
    signal.signal(_FREEZE, lambda *_: threading.Event().wait())
    own_link = Link()
    # The supervisor's terminal or log is not for another user, nor for what may quote a prompt.
    is_silent = has_user(own_link) or own_link.setup.private
    own_stderr = os.open(os.devnull, os.O_WRONLY) if is_silent else os.dup(2)
    try:
        Worker(own_link, of_template).serve()
    except Exception:
        os.dup2(own_stderr, 2)  # our bug, not a job's: its traceback is for the operator
        raise


if __name__ == "__main__":
    restart_as_user()
    main()
