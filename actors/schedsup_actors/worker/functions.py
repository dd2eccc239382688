"""Finding and calling a job's Python function."""

import importlib
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from schedsup_actors.model.jobs import EndState, Python
from schedsup_actors.model.run import describe_run
from schedsup_actors.model.wire import Launch

Outcome = tuple[EndState, str | None, int | None]  # with an error code and an exit code

_COMPLETED: Outcome = ("completed", None, None)


class _Function(NamedTuple):
    call: Callable[..., object]
    takes_run: bool


_functions: dict[str, _Function] = {}
_scripts: dict[str, ModuleType] = {}


def load(runner: Python) -> _Function:
    if (known := _functions.get(runner.target)) is not None:
        return known
    import inspect

    sys.path[:0] = [folder for folder in runner.path if folder not in sys.path]
    module, _, qualified_name = runner.target.rpartition(":")
    found: Any = _import(module)
    for name in qualified_name.split("."):
        found = getattr(found, name)
    try:
        takes_run = "run" in inspect.signature(found).parameters
    except ValueError:  # a built-in that has no signature
        takes_run = False
    _functions[runner.target] = _Function(found, takes_run)
    return _functions[runner.target]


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


def call(launch: Launch, runner: Python) -> Outcome:
    """A traceback goes to stderr, which is the run's output."""
    code = "import_failed"
    try:
        function = load(runner)
        code = "exception"
        args, kwargs = _arguments(runner.arguments) if runner.arguments else ((), {})
        if function.takes_run:
            kwargs["run"] = describe_run(launch)
        if isinstance(result := function.call(*args, **kwargs), CoroutineType):
            _await(result)
        elif isinstance(result, GeneratorType | AsyncGeneratorType):
            raise TypeError(f"{runner.target} is a generator, so calling it runs none of its code")
    except SystemExit as exit_:
        return _exited(exit_.code)
    except BaseException as error:
        import traceback

        traceback.print_exception(type(error), error, error.__traceback__.tb_next)  # type: ignore[union-attr]
        return "failed", code, None
    return _COMPLETED


def _arguments(pickled: bytes) -> tuple[tuple[object, ...], dict[str, object]]:
    import pickle

    args, kwargs = pickle.loads(pickled)
    return args, kwargs


def _await(coroutine: Coroutine[Any, Any, object]) -> None:
    """All of a worker's runs share one loop, so that a client made in one still works in the next.

    Tasks that a run leaves behind are cancelled, as `asyncio.run` would.
    """
    import asyncio

    if not _loop:
        _loop.append(asyncio.new_event_loop())
    loop = _loop[0]
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(coroutine)
    finally:
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))


_loop: list[Any] = []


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


def _exited(code: object) -> Outcome:
    if not code:
        return _COMPLETED
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    return "failed", "exit", code if isinstance(code, int) and abs(code) < 2**31 else 1
