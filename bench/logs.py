#!/usr/bin/python3 -B
"""Time `explain` on long logs beside `grep -c`, in processor time, and take its peak memory.

A ratio is of two medians, and its spread is from the lowest to the highest ratio of one round.
It exits 1 if a target is missed.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from comparison import Comparison, at_most, print_table
from programs import Failure, cost_of, exit_with

MOST_TIMES_GREP = 3
MOST_MEBIBYTES = 64
BLOCK_LINES = 20_000


def message(rank: int, free: float) -> str:
    return (
        f"[rank{rank}]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
        f"GPU {rank % 8} has a total capacity of 79.11 GiB of which {free:.2f} MiB is free. "
        "Including non-PyTorch memory, this process has 78.10 GiB memory in use. Of the allocated "
        "memory 76.80 GiB is allocated by PyTorch, and 310.55 MiB is reserved by PyTorch but "
        "unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
        "documentation for Memory Management\n"
    )


def training_line(rng: random.Random) -> str:
    rank, step = rng.randrange(64), rng.randrange(100_000)
    prefix = f"[2025-03-01 12:{step // 60 % 60:02}:{step % 60:02},{step % 1000:03}] [rank{rank}]"
    return rng.choice(
        [
            f"{prefix} INFO step {step} | loss {rng.random():.5f} | lr 3.0e-4 | 412.5 tokens/s\n",
            f"{prefix} INFO memory allocated: {rng.uniform(60, 70):.2f} GiB, reserved: 75 GiB\n",
            f"\r\x1b[32m{step % 100}%\x1b[0m|█████▌    | {step}/100000 [01:02<10:11, 3.21it/s]",
            f"node{rank}:{step}:77 [0] NCCL INFO Channel 03/0 : 1[1] -> 2[2] via P2P/CUMEM\n",
            f"{prefix} WARNING CUDA graphs are off for the evaluation of batch {step}\n",
        ]
    )


class Log(NamedTuple):
    name: str
    block: str  # Repeated to fill it.
    is_timed: bool  # grep holds a whole line, reads no UTF-16, and parses no match.
    encoding: str = "utf-8"
    is_refused: bool = False  # For its number of phrases.


def logs() -> Iterator[Log]:
    rng = random.Random(1)
    training = "".join(training_line(rng) for _ in range(BLOCK_LINES))
    failures = "".join(
        message(rng.randrange(8192), rng.uniform(1, 999)) for _ in range(BLOCK_LINES)
    )
    yield Log("a training log", training, is_timed=True)
    traceback = "".join(training_line(rng) for _ in range(40)) + "\n"
    caught = "".join(traceback + message(rank % 8, rank / 7) for rank in range(BLOCK_LINES // 40))
    yield Log("a message in every 40 lines", caught, is_timed=True)
    yield Log("one line", training.replace("\n", " ").replace("\r", " "), is_timed=False)
    yield Log("UTF-16", training, is_timed=False, encoding="utf-16")
    yield Log("nothing but messages", failures, is_timed=False)
    phrases = "CUDA out of memory. " * BLOCK_LINES
    yield Log("nothing but phrases, refused", phrases, is_timed=False, is_refused=True)


def write(log: Log, path: Path, size: int) -> None:
    with path.open("w", encoding=log.encoding, newline="") as file:
        while file.tell() < size:
            file.write(log.block)
        file.write(message(0, 500))


def comparisons(memlab: Path, path: Path, size: int, rounds: int) -> Iterator[Comparison]:
    for log in logs():
        write(log, path, size)
        # This also warms the file cache.
        first = cost_of(memlab, "explain", path, "--json", statuses=[2 if log.is_refused else 0])
        if not log.is_refused and json.loads(first.output)["verdict"] != "full":
            raise Failure(f"the verdict on {log.name} is wrong")
        if log.is_timed:
            timing = Comparison(f"explain / grep -c, {log.name}", at_most(MOST_TIMES_GREP))
            for _ in range(rounds):
                yardstick = cost_of("grep", "-c", "out of memory", path)
                timing.add(cost_of(memlab, "explain", path).seconds, yardstick.seconds)
            yield timing
        name = f"peak memory, {log.name} ({first.seconds:.2f} s)"
        yield Comparison(name, at_most(1), "MiB", [(first.mebibytes, MOST_MEBIBYTES)])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench logs", description=__doc__)
    parser.add_argument("memlab", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--megabytes", type=int, default=1000, help="of each log; default: 1000")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    args = parser.parse_args()
    if args.rounds < 1 or args.megabytes < 100:
        parser.error("--rounds must be at least 1, and --megabytes at least 100")
    memlab = args.memlab.resolve()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=memlab.parent) as scratch:
        path = Path(scratch, "job.log")
        return print_table(comparisons(memlab, path, args.megabytes * 10**6, args.rounds))


if __name__ == "__main__":
    exit_with(main)
