#!/usr/bin/python3 -B
"""Count the instructions of the paths that peers.py times, and hold each to a budget.

A count is callgrind's for a longer run less a shorter one, over the work that differs, so starting
up is left out. It hardly depends on the machine or its load. The budgets are a tenth above what
GCC 12 gives on x86-64, and this exits 1 if one is exceeded.
"""

import argparse
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import long_jobs
from benchmark_setup import HERE
from call_rows import LOOP_SIZES
from comparison import Comparison, Row, at_most, print_table
from programs import Failure, exit_with, output_of
from workloads import GENERATED_CAPACITY, LARGE_CARD

OPS = 20_000
REPLAYS = 10  # Enough to drown the reader, whose hashes differ from run to run.

Command = Sequence[object]


@dataclass(frozen=True)
class Case:
    name: str
    budget: int
    command: Callable[[int], Command]  # That does the work once or twice.
    work: int = OPS


def cases(build: Path, inputs: Path, scratch: Path) -> Iterator[Case]:
    memlab, client = build / "memlab", build / "memlab_client"

    def trace(workload: str, times: int = 1) -> Path:
        return long_jobs.plain_trace(inputs, workload, times * OPS)

    def replay(name: str, budget: int, workload: str, options: str = "") -> Case:
        settings = ["--capacity", GENERATED_CAPACITY, "--options", options]
        command = [memlab, "replay", trace(workload), *settings, "--bench", "--repeat"]
        return Case(name, budget, lambda n: [*command, n * REPLAYS], REPLAYS * OPS)

    def play(workload: str) -> Callable[[int], Command]:
        return lambda n: [client, "play", trace(workload), GENERATED_CAPACITY, n]

    def loop(n: int) -> Command:
        passes = n * OPS // (4 * len(LOOP_SIZES))  # It runs twice, and frees what it allocates.
        return [memlab, "run", HERE / "loop.lua", LARGE_CARD, passes, *LOOP_SIZES]

    def info_on_snapshot(n: int) -> Command:
        return [memlab, "info", long_jobs.snapshot(inputs, memlab, n * OPS)]

    def start(n: int) -> Command:
        script = scratch / "empty.lua"
        script.touch()
        return [memlab, "run", script] if n > 1 else ["/bin/true"]

    yield replay("replay: an op of train", 325, "train")
    yield replay("replay: an op of streams", 340, "streams")
    yield replay("replay: an op of serve, expandable", 300, "serve", "expandable_segments:True")
    yield Case("caching: a call of train", 530, play("train"))
    yield Case("caching: a call of streams", 745, play("streams"))
    yield Case("lua: a call in a loop", 1020, loop)
    yield Case("scopes: one with a profiler", 610, lambda n: [client, "profile", n * OPS])
    yield Case("info: an event of a snapshot", 1000, info_on_snapshot)
    yield Case("info: a line of a .trace", 940, lambda n: [memlab, "info", trace("train", n)])
    yield Case("startup: an empty script", 9_700_000, start, work=1)


def instructions(command: Command, scratch: Path) -> int:
    profile = scratch / "callgrind.out"
    output_of("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", *command)
    total = re.search(r"^summary: (\d+)$", profile.read_text(errors="replace"), re.MULTILINE)
    if not total:
        raise Failure(f"callgrind gave no total for {command[0]}")
    return int(total[1])


def rows(build: Path, scratch: Path) -> Iterator[Row]:
    for case in cases(build, build / "bench-inputs", scratch):
        once, twice = (instructions(case.command(times), scratch) for times in (1, 2))
        comparison = Comparison(case.name, at_most(1), unit="")
        comparison.add((twice - once) / case.work, case.budget)
        yield comparison


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev bench instructions",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    build = parser.parse_args().build.resolve()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=build) as scratch:
        return print_table(rows(build, Path(scratch)))


if __name__ == "__main__":
    exit_with(main)
