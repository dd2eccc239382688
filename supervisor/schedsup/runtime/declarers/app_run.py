"""One run of `run_in = "app"`: on a thread, or as a task on the program's loop."""

import asyncio
import contextvars
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import trio

from schedsup.config.code import AppCall
from schedsup_actors.model.run import describe_run
from schedsup_actors.model.wire import ABORTED, Finished, Launch, Output, Report, Setup, Started
from schedsup_actors.worker import functions, hooks
from schedsup_actors.worker.early_orders import seconds_until, sleep_until
from schedsup_actors.worker.link import ms_since, now_ms
from schedsup_actors.worker.run_output import RunOutput, current_output, route_streams

Loop = asyncio.AbstractEventLoop | trio.lowlevel.TrioToken

_CANCELLED: functions.Outcome = ("failed", ABORTED, None)
_tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


def current_loop() -> Loop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    with suppress(RuntimeError):
        return trio.lowlevel.current_trio_token()
    return None


def programs_loop(known: Loop | None) -> Loop | None:
    """The first that still runs: a later one may last only for a request, or for one run."""
    is_running = isinstance(known, asyncio.AbstractEventLoop) and known.is_running()
    return known if is_running or current_output.get() else current_loop() or known


class AppRun:
    def __init__(
        self,
        launch: Launch,
        call: AppCall,
        setup: Setup,
        loop: Loop | None,
        report: Callable[[Started | Output | Finished], None],
    ) -> None:
        self._launch = launch
        self._call = call
        self._loop = loop
        self._report = report
        self._output = RunOutput(launch, setup, self._send_output)
        self._outcome: functions.Outcome = ("completed", None, None)
        self._started_s: float | None = None
        self._unfinished = threading.Lock()  # whoever takes it reports the end
        self._is_cancelled = False
        self._interrupt: Callable[[], object] | None = None
        self._on_loop: Loop | None = None  # the program's, once it has been handed to that

    def _send_output(self, output: Sequence[Report]) -> None:
        for each in output:
            assert isinstance(each, Output)
            self._report(each)

    def start(self) -> None:
        route_streams()
        if self._call.is_async and self._hand_to_loop(self._invoke):
            return
        try:
            name = f"schedsup {self._launch.schedule}"
            run = partial(contextvars.Context().run, self._on_thread)
            trio.lowlevel.start_thread_soon(run, lambda _: None, name)
        except RuntimeError:
            self._finish(("failed", "spawn_failed", None))

    def cancel(self) -> None:
        """A sync function goes on to its end."""
        was_cancelled, self._is_cancelled = self._is_cancelled, True
        if not was_cancelled and (interrupt := self._interrupt):
            with suppress(RuntimeError):  # its loop has ended
                interrupt()

    def give_up_if_stalled(self, blocked: Loop | None) -> None:
        """Its loop is closed, or waits for the scheduler to stop, so it would never end."""
        loop = self._on_loop
        is_closed = isinstance(loop, asyncio.AbstractEventLoop) and loop.is_closed()
        if is_closed or (loop is not None and loop is blocked):
            self.cancel()
            self._finish(("indeterminate", "loop_stopped", None))

    def _invoke(self) -> object:
        call = self._call
        self._started_s = time.monotonic()
        self._report(Started(self._launch.id, now_ms()))
        extra = {"run": describe_run(self._launch)} if call.takes_run else {}
        result = call.function(*call.args, **call.kwargs | extra)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError("it is a generator, so calling it runs none of its code")
        return result

    def _on_thread(self) -> None:
        result = None
        if self._call.is_async:
            asyncio.run(self._as_asyncio_task(self._invoke))
            return
        sleep_until(self._launch.not_before_ms)
        with self._as_the_run(), hooks.wrapped():
            result = self._invoke()
        if not inspect.iscoroutine(result):
            self._finish(self._outcome)
        elif not self._hand_to_loop(lambda: result):  # a lambda around an async function
            asyncio.run(self._as_asyncio_task(lambda: result))

    def _hand_to_loop(self, begin: Callable[[], object]) -> bool:
        """False if the program has no loop that runs."""
        loop = self._loop

        def as_task() -> None:
            _tasks.add(task := asyncio.create_task(self._as_asyncio_task(begin)))
            task.add_done_callback(_tasks.discard)
            task.add_done_callback(lambda _: self._finish(_CANCELLED))  # before its first step

        try:
            if isinstance(loop, trio.lowlevel.TrioToken):
                loop.run_sync_soon(trio.lowlevel.spawn_system_task, self._as_trio_task, begin)
            elif loop is not None and loop.is_running():
                loop.call_soon_threadsafe(as_task, context=contextvars.Context())
            else:
                return False
        except RuntimeError:
            return False
        self._on_loop = loop
        return True

    async def _as_asyncio_task(self, begin: Callable[[], object]) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._interrupt = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        await self._await(begin, asyncio.sleep)

    async def _as_trio_task(self, begin: Callable[[], object]) -> None:
        with trio.CancelScope() as scope:
            self._interrupt = partial(
                trio.lowlevel.current_trio_token().run_sync_soon, scope.cancel
            )
            await self._await(begin, trio.sleep)

    async def _await(
        self, begin: Callable[[], object], sleep: Callable[[float], Awaitable[None]]
    ) -> None:
        outcome = _CANCELLED
        try:
            while ahead_s := seconds_until(self._launch.not_before_ms):
                await sleep(ahead_s)
            if not self._is_cancelled:
                with self._as_the_run():
                    if isinstance(result := begin(), Awaitable):
                        await result
                outcome = self._outcome
        finally:
            if outcome is _CANCELLED and not self._is_cancelled:  # by the program
                outcome = ("failed", "cancelled", None)
            self._finish(outcome)

    @contextmanager
    def _as_the_run(self) -> Iterator[None]:
        """What is printed is the run's, and what is raised is its outcome."""
        token = current_output.set(self._output.write)
        try:
            yield
        except SystemExit as exit_:
            self._outcome = functions.exited(exit_.code)
        except BaseException as error:
            if _is_cancellation(error) and current_loop() is not None:
                raise
            self._outcome = ("failed", "exception", None)
            _drop_own_frames(error)
            text = "".join(traceback.format_exception(error))
            self._output.write("stderr", text.encode(errors="backslashreplace"))
            current_output.set(None)  # the log is the program's
            hooks.report_exception(self._launch, error)
        finally:
            with suppress(ValueError):  # a task of a closed loop is collected in another context
                current_output.reset(token)

    def _finish(self, outcome: functions.Outcome) -> None:
        if self._unfinished.acquire(blocking=False):
            duration_ms = 0 if self._started_s is None else ms_since(self._started_s)
            finished = Finished(self._launch.id, *outcome, duration_ms)
            try:
                finished = self._output.close(finished)
            finally:
                self._report(finished)


def _drop_own_frames(error: BaseException) -> None:
    while (frames := error.__traceback__) and frames.tb_frame.f_globals is globals():
        error.__traceback__ = frames.tb_next


def _is_cancellation(error: BaseException) -> bool:
    kinds = (asyncio.CancelledError, trio.Cancelled, GeneratorExit)
    if isinstance(error, BaseExceptionGroup):
        return error.split(kinds)[1] is None
    return isinstance(error, kinds)
