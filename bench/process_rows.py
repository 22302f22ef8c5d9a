"""The rows that time a whole command."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import long_jobs
import workloads
from contest import Contest, Row, Target, at_most, times_faster
from venue import Unavailable, Venue, pytorch_timings
from workloads import LARGE_CARD, Workload

MEGABYTE = 1e6
FEWEST_SETTINGS = 100
TUNED_FRACTION = 0.9  # Under a fraction, `tune` also searches the collector's threshold.
STARTS_IN_A_ROUND = 21

# It leaves at once, since freeing the objects is no part of loading them.
UNPICKLE = """
import gc, os, pickle, sys
gc.disable()
loaded = pickle.load(open(sys.argv[1], "rb"))
os._exit(0)
"""

Command = Sequence[object]


def time_and_memory(
    venue: Venue, name: str, targets: tuple[Target, Target], ours: Command, theirs: Command
) -> Iterator[Row]:
    time, memory = (
        Contest(f"{name}, time", targets[0]),
        Contest(f"{name}, memory", targets[1], "MB"),
    )
    for _ in range(venue.rounds):
        measured, yardstick = venue.stopwatch(*ours), venue.stopwatch(*theirs)
        time.add(measured["seconds"], yardstick["seconds"])
        memory.add(measured["peak_bytes"] / MEGABYTE, yardstick["peak_bytes"] / MEGABYTE)
    yield from (time, memory)


def info(venue: Venue) -> Iterator[Row]:
    snapshot = venue.snapshot or long_jobs.snapshot(venue.inputs, venue.memlab.path)
    # This warms the file cache, and refuses a pickle that could run code before Python sees it.
    venue.memlab.run("info", snapshot)
    name = f"info: {snapshot.stat().st_size / MEGABYTE:.0f} MB"
    ours = [venue.memlab.path, "info", snapshot]
    theirs = [sys.executable, "-I", "-S", "-c", UNPICKLE, snapshot]
    targets = times_faster(3), at_most(0.25)
    return time_and_memory(venue, name, targets, ours, theirs)


def tuned_job(venue: Venue) -> tuple[list[object], Path]:
    """How `tune` is told of it, and its requests for the real allocator."""
    if not venue.snapshot:
        trace = long_jobs.plain_trace(venue.inputs)
        return [trace], trace
    _, gpu = workloads.busiest_gpu(venue.memlab, venue.snapshot)
    trace = workloads.requests_of(venue.memlab, venue.snapshot, gpu, venue.scratch / "tuned.trace")
    return [venue.snapshot, "--gpu", gpu], trace


def tune(venue: Venue) -> Iterator[Row]:
    job, requests = tuned_job(venue)
    workload, fraction = Workload("tuned", requests, LARGE_CARD), ["--fraction", TUNED_FRACTION]
    command = ["tune", *job, "--capacity", workload.capacity, *fraction]
    settings = len(venue.memlab.ask(*command)["results"])
    if settings < FEWEST_SETTINGS:
        raise Unavailable(f"it tries {settings} settings on this job, not {FEWEST_SETTINGS}")
    contest = Contest(f"tune: {settings} settings", at_most(15))
    for _ in range(venue.rounds):
        seconds, real = venue.memlab.seconds(*command), pytorch_timings(workload, *fraction)
        contest.add(seconds, real["median_ns"] * real["ops"] / 1e9)
    yield contest


def startup(venue: Venue) -> Iterator[Row]:
    luajit = shutil.which("luajit")
    if not luajit:
        raise Unavailable("luajit is not installed")
    script = venue.scratch / "empty.lua"
    script.touch()
    contest = Contest("startup: an empty script", at_most(5), "ms")
    for _ in range(venue.rounds):
        ours, theirs = [], []
        for _ in range(STARTS_IN_A_ROUND):
            ours.append(venue.stopwatch(venue.memlab.path, "run", script)["seconds"])
            theirs.append(venue.stopwatch(luajit, "-e", "")["seconds"])
        contest.add(1000 * median(ours), 1000 * median(theirs))
    yield contest


def commands_on(venue: Venue, snapshot: Path) -> Iterator[Command]:
    for name in ("info", "replay", "verify", "explain", "fit", "tune", "diff"):
        yield [name, snapshot]
    yield ["convert", snapshot, venue.scratch / "converted.trace"]
    yield ["report", snapshot, "-o", venue.scratch / "page.html"]
    grid = venue.scratch / f"{snapshot.stem}.yaml"
    grid.write_text(json.dumps({"workloads": str(snapshot), "policies": ["pytorch", "caching"]}))
    yield ["sweep", grid, "--fresh"]
    yield ["shrink", snapshot, "--capacity", venue.memlab.capacity_just_too_small(snapshot)]


def growth(venue: Venue) -> Iterator[Row]:
    memlab = venue.memlab.path
    short = long_jobs.snapshot(venue.inputs, memlab)
    long = long_jobs.snapshot(venue.scratch, memlab, 10 * long_jobs.EVENTS)  # Too large to keep.
    targets = at_most(12), at_most(10)
    for ours, theirs in zip(commands_on(venue, long), commands_on(venue, short), strict=True):
        name = f"growth: {ours[0]}"
        yield from time_and_memory(venue, name, targets, [memlab, *ours], [memlab, *theirs])
