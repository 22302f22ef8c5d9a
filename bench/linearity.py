#!/usr/bin/python3 -B
"""Run commands and scripts on ten times as many streams, tags, ranks, layers, rows and so on.

Each may take at most 15 times the processor time, which a busy machine disturbs little, and 15
times the memory. It exits 1 if a ratio of medians is over that.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmark_setup import HERE
from comparison import Comparison, at_most, print_table
from inputs import INPUTS, Words
from programs import Cost, Failure, cost_of, exit_with, output_of
from shapes import SHAPES

COUNT = 5000  # Ten times as many are still fewer than a device's streams.
POLICIES = ("pytorch", "caching", "rmm-pool", "direct")
ANSWERS = (0, 1)  # The statuses for a job that fits and for one that does not.
TASKS = "a thousand tasks over a hundred"


@dataclass(frozen=True)
class Case:
    name: str
    words: Callable[[int], Words]
    count: int = COUNT
    statuses: Sequence[int] = ANSWERS


def trace_cases(scratch: Path) -> Iterator[Case]:
    @cache
    def trace(shape: str, count: int) -> Path:
        path = scratch / f"{shape} {count}.trace"
        path.write_text("\n".join(SHAPES[shape](count)) + "\n")
        return path

    def words(shape: str, command: Words, count: int) -> Words:
        return [command[0], trace(shape, count), *command[1:]]

    commands: dict[str, Words] = {
        **{name: [name] for name in ("info", "explain", "fit", "tune", "shrink", "diff")},
        **{f"replay, {policy}": ["replay", "--policy", policy] for policy in POLICIES},
        "replay, planned": ["replay", "--policy", "planned", "--options", "budget:0"],
        "replay, expandable": ["replay", "--options", "expandable_segments:True"],
        "convert": ["convert", scratch / "converted.pickle"],
        "report": ["report", "-o", scratch / "page.html"],
    }
    for shape in SHAPES:
        for name, command in commands.items():
            yield Case(f"{shape}: {name}", partial(words, shape, command))
    # A long trace gets fewer replays, which would hide a number of them that grew with the streams.
    yield Case("few streams: fit", partial(words, "streams with a block each", ["fit"]), count=300)


def script_cases(memlab: Path) -> Iterator[Case]:
    def words(shape: str, policy: str, count: int) -> Words:
        return ["run", HERE / "shapes.lua", shape, count, "--policy", policy]

    listing = output_of(memlab, "run", HERE / "shapes.lua")
    for shape in sorted(re.findall(r"^shape (\w+)$", listing, re.MULTILINE)):
        for policy in POLICIES:
            name = f"{shape.replace('_', ' ')}: run, {policy}"
            yield Case(name, partial(words, shape, policy), statuses=(0,))


def input_cases(scratch: Path) -> Iterator[Case]:
    @cache
    def words(name: str, count: int) -> Words:
        return INPUTS[name][0](Path(tempfile.mkdtemp(dir=scratch)), count)

    for name, (_, count) in INPUTS.items():
        yield Case(f"input: {name}", partial(words, name), count, statuses=(0,))


def measure_tasks(memlab: Path, rounds: int) -> Iterator[Comparison]:
    """The script times itself, since starting memlab takes longer than a hundred tasks do."""

    def seconds(count: int) -> float:
        report = json.loads(output_of(memlab, "run", "--json", HERE / "tasks.lua", count))
        return float(report["results"]["seconds"])

    comparison = Comparison(TASKS, at_most(15))
    for _ in range(rounds):
        comparison.add(seconds(1000), seconds(100))
    yield comparison


def measure(memlab: Path, case: Case, rounds: int) -> Iterator[Comparison]:
    def cost(count: int) -> Cost:
        return cost_of(memlab, *case.words(count), statuses=case.statuses)

    time, memory = Comparison(case.name, at_most(15)), Comparison("  memory", at_most(15), "MiB")
    for _ in range(rounds):
        large, small = cost(10 * case.count), cost(case.count)
        time.add(large.seconds, small.seconds)
        memory.add(large.mebibytes, small.mebibytes)
    yield from (time, memory)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench linearity", description=__doc__)
    parser.add_argument("memlab", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose names have it")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    memlab = args.memlab.resolve()
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        cases = [*trace_cases(Path(scratch)), *script_cases(memlab), *input_cases(Path(scratch))]
        rows = {case.name: partial(measure, memlab, case) for case in cases}
        rows[TASKS] = partial(measure_tasks, memlab)
        chosen = [row for name, row in rows.items() if args.only in name]
        if not chosen:
            raise Failure(f"no row has '{args.only}' in its name")
        return print_table(each for row in chosen for each in row(args.rounds))


if __name__ == "__main__":
    exit_with(main)
