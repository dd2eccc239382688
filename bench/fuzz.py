"""Coverage-guided fuzzing of one of schedsup's own parsers. Needs Linux and the `bench` extra.

Each input must be accepted or refused with schedsup's own error, within a cap on CPU time and
memory. `fuzz_targets.py` has what must hold for one that is accepted. The corpus is kept in
bench/results for the next run, beside the shortest input for each finding. Exits 1 if there is one.
"""

import argparse
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

import atheris

with atheris.instrument_imports(include=["schedsup", "schedsup_actors"]):
    from fuzz_targets import TARGETS, setting_of

from harness import RESULTS

MAX_CPU_S = 3  # for one input, in code that instrumentation makes several times slower
MAX_MEMORY_BYTES = 1024**3
MAX_INPUT_BYTES = 4200  # past the longest `when`, and the longest list in a scope


class TooSlow(BaseException):
    """No `Exception`, so that the code under test cannot catch it."""


def _interrupt(*_: object) -> NoReturn:
    raise TooSlow(f"over {MAX_CPU_S} s of CPU")


class Campaign:
    """Unlike libFuzzer, it goes on after a finding, and its limit on an input ignores load."""

    def __init__(self, name: str, minutes: float) -> None:
        self._name, self._target = name, TARGETS[name]
        self._end_s = time.monotonic() + minutes * 60
        self._executions = self._accepted = 0
        self._findings: dict[str, bytes] = {}
        self.corpus = RESULTS / "fuzz" / name / "corpus"
        self.corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(self._target.seeds()):
            in_2027 = bytes([index % 16]) + (11_688 + index % 730).to_bytes(2)
            (self.corpus / f"seed-{index}").write_bytes(in_2027 + seed.encode())

    def try_input(self, data: bytes) -> None:
        """Three bytes of setting, and a text."""
        if time.monotonic() > self._end_s:
            self._finish()
        self._executions += 1
        text, setting = data[3:].decode(errors="ignore"), setting_of(data[:3].ljust(3))
        try:
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)
            self._accepted += self._target.run(text, setting)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._keep(error, data, f"{text!r} under {setting}")

    def _keep(self, error: BaseException, data: bytes, shown: str) -> None:
        kind = type(error).__name__
        if not isinstance(error, TooSlow):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind += f"-{Path(frame.filename).stem}-{frame.lineno}"
        if kind not in self._findings or len(data) < len(self._findings[kind]):
            self._findings[kind] = data
            (self.corpus.parent / kind).write_bytes(data)
            print(f"FINDING {kind}: {shown}", *traceback.format_exception(error), flush=True)

    def _finish(self) -> NoReturn:
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(
            f"{self._name}: {self._executions:,} executions, {self._accepted:,} accepted, in"
            f" {time.process_time() / 60:.1f} CPU minutes and {peak_mb} MB."
            f" Findings: {', '.join(self._findings) or 'none'}",
            flush=True,
        )
        os._exit(bool(self._findings))  # libFuzzer would report an exception as a crash


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("minutes", nargs="?", type=float, default=10)
    arguments = parser.parse_args()
    campaign = Campaign(arguments.target, arguments.minutes)
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _interrupt)
    options = [f"-max_len={MAX_INPUT_BYTES}", f"-artifact_prefix={campaign.corpus.parent}/"]
    options.append("-report_slow_units=1000")  # it goes by the wall clock, and so by the load
    atheris.Setup([sys.argv[0], *options, str(campaign.corpus)], campaign.try_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
