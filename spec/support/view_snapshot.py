"""Put a snapshot through every view of PyTorch's _memory_viz.py, and print its figures as JSON.

Usage: view_snapshot.py VIEWER SNAPSHOT
"""

import json
import pickle
import runpy
import sys
from pathlib import Path


def total_of(folded_stacks: str) -> int:
    return sum(int(line.rpartition(" ")[2]) for line in folded_stacks.splitlines())


def main(viewer_path: str, snapshot_path: str) -> None:
    viewer = runpy.run_path(viewer_path)
    snapshot = pickle.loads(Path(snapshot_path).read_bytes())
    listing = viewer["trace"](snapshot)
    figures = {
        "summary": viewer["segsum"](snapshot),
        "allocs": sum(" = " in line and line.endswith("]") for line in listing.splitlines()),
        "ooms": listing.count("raise OutOfMemoryError"),
        # Left to format a flame graph itself, the viewer would download a script.
        "segments_bytes": viewer["segments"](snapshot, total_of),
        "memory_bytes": viewer["memory"](snapshot, total_of),
        "stacks": viewer["memory"](snapshot, str),
    }
    viewer["trace_plot"](snapshot)
    viewer["segment_plot"](snapshot)
    json.dump(figures, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
