"""The programs that the benchmarks run."""

import json
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

SEGMENT_STEP = 2 << 20

Statistics = dict[str, float]


class Failure(Exception):
    pass


def exit_with(main: Callable[[], int], *expected: type[Exception]) -> NoReturn:
    """Failures, and errors of the expected kinds, end in a message and no traceback."""
    expected += (Failure, OSError, subprocess.CalledProcessError)
    try:
        sys.exit(main())
    except expected as failure:
        print(f"bench: {failure}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def output_of(*words: object, statuses: Container[int] = (0,)) -> str:
    command = [str(word) for word in words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode not in statuses:
        raise Failure(f"{shlex.join(command)} exited with {result.returncode}\n{result.stderr}")
    return result.stdout


class Cost(NamedTuple):
    seconds: float  # The processor's.
    mebibytes: float
    output: str


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(*words: object, statuses: Container[int] = (0,)) -> Cost:
    """Through GNU time, since a child of this process would start with its peak of memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = seconds_of_children()
        timed = ["env", "LC_ALL=C", "time", "--quiet", "-f", "%M", "-o", peak.name, *words]
        output = output_of(*timed, statuses=statuses)
        return Cost(seconds_of_children() - start, int(peak.read()) / 1024, output)


def statistics_of(*words: object, statuses: Container[int] = (0,)) -> Statistics:
    """From a program that prints `name=number` pairs."""
    pairs = (pair.split("=") for pair in output_of(*words, statuses=statuses).split())
    return {name: float(value) for name, value in pairs}


@dataclass(frozen=True)
class Memlab:
    path: Path

    def run(self, *words: object) -> str:
        return output_of(self.path, *words)

    def ask(self, *words: object) -> Any:
        return json.loads(self.run(*words, "--json"))

    def seconds(self, *words: object) -> float:
        start = time.perf_counter()
        self.run(*words)
        return time.perf_counter() - start

    def capacity_just_too_small(self, trace: Path) -> int:
        return int(self.ask("fit", trace)["min_capacity_bytes"]) - SEGMENT_STEP
