"""Finding and calling a job's Python function."""

import importlib
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from schedsup_actors.jobs import EndState, Python
from schedsup_actors.runners.run import describe_run
from schedsup_actors.wire import Launch

Outcome = tuple[EndState, str | None, int | None]  # with an error code and an exit code

_COMPLETED: Outcome = ("completed", None, None)


class _Function(NamedTuple):
    call: Callable[..., object]
    takes_run: bool


_functions: dict[str, _Function] = {}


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
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_loader

    # The program's own script. Under another name, its `if __name__ == "__main__"` is false.
    if (script := sys.modules.get("__schedsup_main__")) is None:
        loader = SourceFileLoader("__schedsup_main__", module)
        spec = spec_from_loader(loader.name, loader)
        assert spec is not None
        script = sys.modules[loader.name] = module_from_spec(spec)
        try:
            loader.exec_module(script)
        except BaseException:
            del sys.modules[loader.name]
            raise
        sys.modules["__main__"] = script  # where pickled arguments look for their classes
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


def _exited(code: object) -> Outcome:
    if not code:
        return _COMPLETED
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    return "failed", "exit", code if isinstance(code, int) and abs(code) < 2**31 else 1
