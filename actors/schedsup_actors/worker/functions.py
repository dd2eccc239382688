"""Finding and calling a job's Python function."""

import importlib
import pickle
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from schedsup_actors.model.jobs import NOT_ASYNC, NOT_ASYNC_FIX, EndState, Python
from schedsup_actors.model.run import describe_run
from schedsup_actors.model.wire import Launch
from schedsup_actors.worker import hooks

if TYPE_CHECKING:
    import asyncio

Outcome = tuple[EndState, str | None, int | None]  # with an error code and an exit code

_COMPLETED: Outcome = ("completed", None, None)
_UNWRAPPED = nullcontext()


class _Function(NamedTuple):
    call: Callable[..., object]
    takes_run: bool
    is_async: bool


_functions: dict[str, _Function] = {}
_scripts: dict[str, ModuleType] = {}
_initialised: set[str] = set()
# Entered around the loading of each function, with its name.
around_import: Callable[[str], AbstractContextManager[object]] = nullcontext


def load(runner: Python) -> _Function:
    if (known := _functions.get(runner.target)) is not None:
        return known
    import inspect

    sys.path[:0] = [folder for folder in runner.path if folder not in sys.path]
    module, _, qualified_name = runner.target.rpartition(":")
    was_imported = module in sys.modules
    with around_import(runner.target):
        found: Any = _import(module)
    try:
        for name in qualified_name.split("."):
            found = getattr(found, name)
    except AttributeError as error:
        if was_imported:
            error.add_note(
                f"This worker imported {module} earlier. If the function has been added since, "
                "restart schedsup or send it SIGHUP."
            )
        raise
    try:
        takes_run = "run" in inspect.signature(found).parameters
    except ValueError:  # a built-in that has no signature
        takes_run = False
    _functions[runner.target] = _Function(found, takes_run, _is_async(found))
    return _functions[runner.target]


def _is_async(function: Any) -> bool:
    """Also under a decorator, and for an object with an async `__call__`."""
    import inspect

    with suppress(ValueError):  # `__wrapped__` leads in a circle
        function = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _import(module: str) -> ModuleType:
    if not Path(module).is_absolute():
        sys.path_importer_cache.clear()  # the file may be newer than this worker
        return importlib.import_module(module)
    if module not in _scripts:
        _scripts[module] = _import_script(module)
    return _scripts[module]


def _import_script(path: str) -> ModuleType:
    """Load the program's own script as a child of multiprocessing does.

    Its `if __name__ == "__main__"` is then false, pickled arguments find their classes in
    `__main__`, and children that it spawns load it by its path, under the same name.
    """
    from importlib.machinery import SourceFileLoader

    script = ModuleType("__mp_main__")
    script.__file__, script.__loader__ = path, (loader := SourceFileLoader(script.__name__, path))
    sys.modules["__main__"] = sys.modules[script.__name__] = script
    loader.exec_module(script)
    return script


def initialise(inits: Iterable[Python]) -> None:
    """Call each `worker_init` that has not yet succeeded in this process."""
    for init in inits:
        if init.target not in _initialised:
            function = load(init)
            with around_import(init.target):
                if isinstance(result := function.call(), CoroutineType):
                    _await(result)
            _initialised.add(init.target)


def is_initialised(inits: Iterable[Python]) -> bool:
    return all(init.target in _initialised for init in inits)


def initialise_for(launch: Launch, inits: Iterable[Python]) -> Outcome | None:
    """The end of the run, if a `worker_init` fails."""
    try:
        initialise(inits)
    except BaseException as error:
        _report(launch, error)
        print("schedsup: worker_init failed, so the job was not called", file=sys.stderr)
        return "failed", "worker_init_failed", None
    return None


def call(launch: Launch, runner: Python) -> Outcome:
    """A traceback goes to stderr, which is the run's output."""
    code = "import_failed"
    try:
        function = load(runner)
        code = "exception"
        args, kwargs = _arguments(launch, runner, function)
        if hooks.wrappers:
            with hooks.wrapped():
                _complete(function.call(*args, **kwargs), runner)
        elif (result := function.call(*args, **kwargs)) is not None:
            _complete(result, runner)
    except SystemExit as exit_:
        return exited(exit_.code)
    except BaseException as error:
        _report(launch, error)
        return "failed", code, None
    return _COMPLETED


def _complete(result: object, runner: Python) -> None:
    if isinstance(result, CoroutineType):
        _await(result)
    elif isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError(f"{runner.target} is a generator, so calling it runs none of its code")


async def call_async(launch: Launch, runner: Python, is_aborted: Callable[[], bool]) -> Outcome:
    """As `call`, on a loop that is running. A sync function would block it, so it is not called."""
    code = "import_failed"
    try:
        function = load(runner)
        if not function.is_async:
            print(f"schedsup: {runner.target} {NOT_ASYNC}; {NOT_ASYNC_FIX}", file=sys.stderr)
            return "failed", "not_async", None
        code = "exception"
        args, kwargs = _arguments(launch, runner, function)
        with hooks.wrapped() if hooks.wrappers else _UNWRAPPED:
            await cast("Awaitable[object]", function.call(*args, **kwargs))
    except SystemExit as exit_:
        return exited(exit_.code)
    except BaseException as error:
        if isinstance(error, Exception) or not is_aborted():  # else it is the cancel itself
            _report(launch, error, flushes=False)
        return "failed", code, None
    return _COMPLETED


def _report(launch: Launch, error: BaseException, flushes: bool = True) -> None:
    import traceback

    assert error.__traceback__ is not None
    error.__traceback__ = error.__traceback__.tb_next  # without the worker's own frame
    traceback.print_exception(error)
    hooks.log_exception(launch, error)
    if flushes:
        hooks.flush_reports()


def _arguments(
    launch: Launch, runner: Python, function: _Function
) -> tuple[tuple[object, ...], dict[str, object]]:
    args, kwargs = (), {}
    if runner.arguments:
        args, kwargs = pickle.loads(runner.arguments)
    if function.takes_run:
        kwargs["run"] = describe_run(launch)
    return args, kwargs


def _await(coroutine: Coroutine[Any, Any, object]) -> None:
    """All of a worker's runs share one loop, so that a client made in one still works in the next.

    Tasks that a run leaves behind are cancelled, as `asyncio.run` would.
    """
    import asyncio

    loop = event_loop()
    try:
        loop.run_until_complete(coroutine)
    finally:
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))


_loop: list[Any] = []


def event_loop() -> "asyncio.AbstractEventLoop":
    """This worker's one loop, made the current one."""
    import asyncio

    if not _loop:
        _loop.append(asyncio.new_event_loop())
    asyncio.set_event_loop(_loop[0])
    return cast("asyncio.AbstractEventLoop", _loop[0])


def reset_event_loop() -> bool:
    """Let `asyncio.get_event_loop()` work as in a new process, after a run closed or unset it.

    False if the shared loop is closed, since what earlier runs made may be bound to it.
    """
    # No public function looks at the current loop without making one, or forgets that it was set.
    if policy := getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None):
        state = getattr(getattr(policy, "_local", None), "__dict__", None)
        if state and ((current := state.get("_loop")) is None or current.is_closed()):
            state.clear()
    return not (_loop and _loop[0].is_closed())


def exited(code: object) -> Outcome:
    if not code:
        return _COMPLETED
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    return "failed", "exit", code if isinstance(code, int) and abs(code) < 2**31 else 1
