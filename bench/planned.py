#!/usr/bin/env python3
"""The planned policy: its waste on recordings, and its speed beside a minimalloc that you built."""

import argparse
import csv
import json
import os
import re
import tempfile
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from statistics import median

from comparison import Comparison, Row, Unmeasured, at_most, print_table, times_faster
from programs import Failure, Memlab, exit_with, output_of, seconds_of_children

LEAST_PEAK = 1 << 30


def processor_seconds(*words: object) -> float:
    before = seconds_of_children()
    output_of(*words)
    return seconds_of_children() - before


def rows_by_id(path: Path) -> dict[str, dict[str, int]]:
    with path.open(newline="") as file:
        return {
            row.pop("id"): {name: int(value) for name, value in row.items()}
            for row in csv.DictReader(file)
        }


def is_solution(solved: Path, problem: Path, capacity: int) -> bool:
    """Checked here, so that neither program is taken at its word."""
    blocks, wanted = rows_by_id(solved), rows_by_id(problem)
    if any(not row.items() <= blocks.get(name, {}).items() for name, row in wanted.items()):
        return False
    return all(0 <= b["offset"] <= capacity - b["size"] for b in blocks.values()) and not any(
        max(a["lower"], b["lower"]) < min(a["upper"], b["upper"])
        and max(a["offset"], b["offset"]) < min(a["offset"] + a["size"], b["offset"] + b["size"])
        for a, b in combinations(blocks.values(), 2)
    )


def beside_minimalloc(memlab: Memlab, program: Path | None, folder: Path | None) -> Iterator[Row]:
    if not program or not folder:
        yield Unmeasured("beside minimalloc", "give its path, and the folder of its files")
        return
    problems = sorted(p for p in folder.glob("*.csv") if re.search(r"\.\d+\.csv$", p.name))
    if not problems:
        raise Failure(f"{folder} has no file with a name like A.1048576.csv")
    ours = theirs = 0.0
    for problem in problems:
        capacity = int(problem.suffixes[-2][1:])
        with tempfile.TemporaryDirectory() as scratch:
            planned, solved = Path(scratch, "planned.csv"), Path(scratch, "solved.csv")
            settings = ("--policy", "planned", "--capacity", capacity)
            ours += processor_seconds(memlab.path, "convert", problem, planned, *settings)
            flags = (f"--capacity={capacity}", f"--input={problem}", f"--output={solved}")
            theirs += processor_seconds(program.resolve(), *flags)
            for name, output in ("planned", planned), ("minimalloc", solved):
                if not is_solution(output, problem, capacity):
                    raise Failure(f"{name} did not fit {problem.name} in {capacity}")
    name = f"fitting all {len(problems)} files, beside minimalloc"
    yield Comparison(name, times_faster(1), rounds=[(ours, theirs)])


def wastes(memlab: Memlab, folder: Path) -> Iterator[float]:
    """In percent, for each GPU that is large enough, and has a history."""
    for path in sorted(folder.glob("snapshots/*")):
        for gpu in memlab.ask("info", path)["devices"]:
            if gpu["peak_requested_bytes"] >= LEAST_PEAK:
                settings = ("--policy", "planned", "--overhead", 0, "--gpu", gpu["index"])
                answer = output_of(memlab.path, "fit", path, *settings, "--json", statuses=(0, 1))
                if (fit := json.loads(answer)).get("min_capacity_bytes"):
                    yield 100 * (fit["min_capacity_bytes"] / fit["lower_bound_bytes"] - 1)


def on_recordings(memlab: Memlab) -> Iterator[Row]:
    folder = os.environ.get("MEMLAB_TRACES")
    found = sorted(wastes(memlab, Path(folder))) if folder else []
    if not found:
        yield Unmeasured("waste on recordings", "MEMLAB_TRACES has none of 1 GiB or more")
        return
    ninth_of_ten = found[-(-9 * len(found) // 10) - 1]
    for name, waste, most in ("median", median(found), 0.1), ("nine in ten", ninth_of_ten, 1.0):
        yield Comparison(f"waste on {len(found)} GPUs, {name}", at_most(1), "%", [(waste, most)])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench planned", description=__doc__)
    parser.add_argument("memlab", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("minimalloc", type=Path, nargs="?", help="its executable")
    parser.add_argument("folder", type=Path, nargs="?", help="such as its benchmarks/challenging")
    given = parser.parse_args()
    memlab = Memlab(given.memlab)
    return print_table(
        [*on_recordings(memlab), *beside_minimalloc(memlab, given.minimalloc, given.folder)]
    )


if __name__ == "__main__":
    exit_with(main)
