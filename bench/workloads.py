"""Plain traces, so that memlab and its peers play the very same file."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import long_jobs
from programs import Memlab

GIB = 1 << 30

GENERATED = ("train", "serve", "random", "boundary", "streams", "pressure")
GENERATED_OPS = 200_000
GENERATED_CAPACITY = 24 * GIB  # The generator's own, which `pressure` overruns.

LARGE_CARD = 80 * GIB
FEWEST_RECORDED_ALLOCS = 1000  # Fewer are over too soon to be timed.

# How many words each line has without its attributes.
PLAIN_WORDS = {"a": 4, "f": 2, "r": 3, "s": 2, "e": 1, "p": 1}


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    capacity: int
    repeats: int = 3  # In one round, which takes their median.

    def bench_arguments(self) -> list[object]:
        """As both oracles and `memlab replay` take them."""
        return [self.path, "--bench", "--capacity", self.capacity, "--repeat", self.repeats]


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def generated(folder: Path) -> Iterator[Workload]:
    for name in GENERATED:
        yield Workload(name, long_jobs.plain_trace(folder, name, GENERATED_OPS), GENERATED_CAPACITY)


def plain_lines(lines: Iterable[str]) -> Iterator[str]:
    """A recording's requests, with its older blocks first and its IDs counted from 0."""
    fresh, ids = itertools.count(), dict[str, str]()
    for words in filter(None, map(str.split, lines)):
        kind = "a" if words[0] == "older_block" else words[0]
        if kind == "a":
            ids[words[1]] = str(next(fresh))
        if kind in ("a", "f", "r"):
            words[1] = ids[words[1]]
        if kind in PLAIN_WORDS:
            yield " ".join([kind, *words[1 : PLAIN_WORDS[kind]]])


def requests_of(memlab: Memlab, snapshot: Path, gpu: int, path: Path) -> Path:
    memlab.run("convert", snapshot, path, "--gpu", gpu)
    return write_lines(path, plain_lines(path.read_text(errors="replace").split("\n")))


def busiest_gpu(memlab: Memlab, snapshot: Path) -> tuple[int, int]:
    """Its number of allocations, and its index."""
    gpus = memlab.ask("info", snapshot)["devices"]
    return max(((gpu["allocs"], gpu["index"]) for gpu in gpus), default=(0, 0))


def recorded(memlab: Memlab, recordings: Path, folder: Path) -> Iterator[Workload]:
    snapshots = [*recordings.rglob("*.pickle"), *recordings.rglob("*.pickle.gz")]
    for number, snapshot in enumerate(sorted(snapshots)):
        allocs, gpu = busiest_gpu(memlab, snapshot)
        if allocs >= FEWEST_RECORDED_ALLOCS:
            path = requests_of(memlab, snapshot, gpu, folder / f"recorded-{number}.trace")
            yield Workload(snapshot.name.partition(".pickle")[0], path, LARGE_CARD, repeats=9)


def churn(live: int, rounds: int) -> Iterator[str]:
    """The mixed sizes of churn.c: each round frees a tenth at random, and allocates as many."""
    rng = random.Random(1)

    def allocate(block: int) -> str:
        octave = 512 << rng.randrange(15)
        return f"a {block} {octave + rng.randrange(octave)} 0"

    yield from map(allocate, range(live))
    for _ in range(rounds):
        victims = rng.sample(range(live), live // 10)
        yield from (f"f {block}" for block in victims)
        yield from map(allocate, victims)


def loop(sizes: list[int], passes: int) -> Iterator[str]:
    """What loop.lua does."""
    for _ in range(passes):
        yield from (f"a {block} {size} 0" for block, size in enumerate(sizes))
        yield from (f"f {block}" for block in range(len(sizes)))
