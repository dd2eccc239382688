"""The entry point of the `schedsup` command."""

import atexit
import gc


def run() -> None:
    # A command is mostly imports, which make no garbage: looking for it there, and again at the
    # exit, would take a fifth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from schedsup.cli import main

    main(prog_name="schedsup")


if __name__ == "__main__":
    run()
