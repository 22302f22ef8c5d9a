#!/usr/bin/python3 -B
"""Time memlab beside the allocators and readers that it stands in for.

A ratio is of two medians, with the sides interleaved, and its spread is from the lowest to the
highest ratio of one round. Where the target has >=, the ratio is how many times faster memlab is.
It exits 1 if a target is missed. MEMLAB_TRACES names a folder of real snapshots to add.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import call_rows
import process_rows
from contest import Row, Unmeasured, print_table
from programs import Failure
from venue import TORCH_VERSION, Unavailable, Venue

PYTORCH = f"PyTorch {TORCH_VERSION}'s allocator"

SECTIONS: dict[str, tuple[Callable[[Venue], Iterator[Row]], str]] = {
    "replay": (call_rows.replay, f"A pytorch replay beside {PYTORCH}"),
    "caching": (call_rows.caching, f"caching through the C API beside {PYTORCH}"),
    "rmm": (call_rows.rmm, "caching through the C API beside RMM's pool"),
    "lua": (call_rows.lua, f"A Lua loop beside {PYTORCH} called from C++"),
    "threads": (call_rows.threads, "Two threads beside one"),
    "scopes": (call_rows.scopes, "An op scope in C beside clock_gettime"),
    "info": (process_rows.info, "info beside pickle.load with its collector off"),
    "tune": (process_rows.tune, f"tune on two cores beside one replay by {PYTORCH}"),
    "startup": (process_rows.startup, "memlab run beside luajit -e ''"),
    "growth": (process_rows.growth, "Each command on ten million events beside one million"),
}

# It takes minutes for each round, and about 1 GB of disk.
ONLY_IF_ASKED = "growth"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench peers",
        description=__doc__,
        epilog="\n".join(["rows:", *(f"  {name:9}{what}" for name, (_, what) in SECTIONS.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--only",
        action="append",
        choices=SECTIONS,
        metavar="ROW",
        help=f"may be repeated; default: all but {ONLY_IF_ASKED}, which is slow",
    )
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument(
        "--snapshot",
        type=Path,
        metavar="FILE",
        help="for info and tune; not gzipped; default: a generated job",
    )
    args = parser.parse_args()
    if not (args.build / "memlab_client").exists():
        parser.error(f"{args.build} is not a folder built with -DMEMLAB_TESTS=ON")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.snapshot and (not args.snapshot.is_file() or args.snapshot.suffix == ".gz"):
        parser.error(f"--snapshot must be a file that is not gzipped: {args.snapshot}")
    return args


def rows(venue: Venue, only: list[str] | None) -> Iterator[Row]:
    for name in only or SECTIONS:
        measure, what = SECTIONS[name]
        print(f"\n{what}", flush=True)
        try:
            if name == ONLY_IF_ASKED and not only:
                raise Unavailable(f"ask with --only {name}")
            yield from measure(venue)
        except Unavailable as reason:
            yield Unmeasured(name, str(reason))


def main() -> int:
    args = parse_arguments()
    build, traces = args.build.resolve(), os.environ.get("MEMLAB_TRACES")
    recordings = Path(traces) if traces else None
    with tempfile.TemporaryDirectory(prefix="bench-", dir=build) as scratch:
        venue = Venue(build, Path(scratch), args.rounds, args.snapshot, recordings)
        return print_table(rows(venue, args.only))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError, subprocess.CalledProcessError) as failure:
        print(f"bench: {failure}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
