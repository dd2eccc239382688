"""The template: a process with no threads, from which Python workers are forked on Linux.

It loads the third-party modules that jobs import, and never a job's own module, which each worker
imports for itself. It runs no job, and exits when the supervisor hangs up. Its environment is that
of its workers, so /proc shows them with the variable by which recovery finds them.
"""

import inspect
import os
import socket
import sys
from contextlib import suppress

from msgspec import msgpack

from schedsup_actors.model.wire import (
    MAX_TEMPLATE_ORDER_BYTES,
    OWNER_VARIABLE,
    Fork,
    Preload,
    Reap,
    TemplateOrder,
    order_deframer,
)
from schedsup_actors.worker import python, streams
from schedsup_actors.worker.fork_safety import Preloader
from schedsup_actors.worker.link import inherited_socket
from schedsup_actors.worker.linux import libc
from schedsup_actors.worker.process_state import Changes

assert sys.platform == "linux"

WORKER_SOCKETS = 3
# What every worker loads on use.
_COMMON = ["pickle", "traceback"]


def serve(control: socket.socket) -> list[int] | None:
    """Returns in each fork, with its sockets; and in the template, with None, at the end."""
    preloader, decoder = Preloader(), msgpack.Decoder(TemplateOrder)
    preloader.load(_COMMON, ())
    while True:
        data, sockets, _, _ = socket.recv_fds(control, MAX_TEMPLATE_ORDER_BYTES, WORKER_SOCKETS)
        match decoder.decode(data) if data else None:
            case None:
                return None
            case Preload(modules, path, job_packages):
                sys.path[:0] = [folder for folder in path if folder not in sys.path]
                preloader.load(modules, job_packages)
                _warm_up()
                streams.flush(sys.stdout, sys.stderr)  # or each fork would print it
            case Reap(pid):
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            case Fork():
                if (answer := _fork()) == 0:
                    os.setsid()
                    preloader.after_fork()
                    return sockets
                for number in sockets:
                    os.close(number)
                control.send(msgpack.encode(answer))


def _warm_up() -> None:
    """Do once what each fork would otherwise do first, at the cost of copying the pages touched."""
    compile("def job(number: int) -> None: ...", "<template>", "exec")
    inspect.signature(serve)
    order_deframer()
    sys.path_importer_cache.clear()
    getattr(libc(), "malloc_trim", int)(0)  # glibc's; it also merges the free chunks


def _fork() -> int:
    """As the system call: a negative result is an error number."""
    try:
        return os.fork()
    except OSError as error:
        return -(error.errno or 1)


def _open_streams() -> None:
    """A module may keep `sys.stdout`, so it must be the stream that a worker goes on to use."""
    reading, writing = os.pipe()
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(writing, 1)  # a stream notes whether it can seek
    os.dup2(writing, 2)
    streams.open_streams()
    os.dup2(null, 1)
    os.dup2(null, 2)
    for number in (reading, writing, null):
        os.close(number)


if __name__ == "__main__":
    os.environ.pop(OWNER_VARIABLE, None)
    own_stderr = os.dup(2)
    _open_streams()
    changes = Changes()
    worker_sockets = None
    with inherited_socket(int(sys.argv.pop()), blocking=True) as own, suppress(ConnectionError):
        worker_sockets = serve(own)
    if worker_sockets is None:
        os._exit(0)  # the modules' exit handlers are for workers
    os.dup2(own_stderr, 2)
    os.close(own_stderr)
    sys.argv[1:] = map(str, worker_sockets)
    python.main(changes)
