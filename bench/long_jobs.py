"""Recordings of a million events or more, made once and kept in a folder."""

import itertools
import random
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from programs import output_of

GENERATOR = Path(__file__).resolve().parent / "torch-oracle" / "gen_trace.py"
EVENTS = 1_000_000

# A real job's stacks share a long trunk, and part only near their ends.
CALL_SITES, TRUNK_FRAMES, MODULE_FRAMES = 400, 25, 60
OPS_IN_A_SCOPE = 500


def generated_ops(workload: str, count: int) -> str:
    return output_of(sys.executable, GENERATOR, workload, "--ops", count)


def stack_declarations(rng: random.Random) -> Iterator[str]:
    library = "/opt/venv/lib/python3.12/site-packages/torch/nn/modules"
    trunk = range(TRUNK_FRAMES)
    modules = range(trunk.stop, trunk.stop + MODULE_FRAMES)
    for frame in range(modules.stop):
        yield f"frame {frame} {library}/module_{frame % 7}.py {100 + frame} call_{frame}"
    for site in range(CALL_SITES):
        own = modules.stop + site
        yield f"frame {own} /home/user/model/layer_{site // 20}.py {10 + site} forward"
        frames = [own, *rng.sample(modules, rng.randint(5, 25)), *trunk]
        yield f"stack {site + 1} {' '.join(map(str, frames))}"


def as_recorded(ops: list[str]) -> Iterator[str]:
    """The ops with what a real recording adds: stacks, times and scopes."""
    rng = random.Random(1)
    yield from stack_declarations(rng)
    times = itertools.accumulate(1000 * rng.randint(1, 200) for _ in ops)
    for first in range(0, len(ops), OPS_IN_A_SCOPE):
        yield "begin step"
        for offset, op in enumerate(ops[first : first + OPS_IN_A_SCOPE]):
            yield f"{op} t={next(times)} stack={(first + offset) % CALL_SITES + 1}"
        yield "end"


def kept(folder: Path, stem: str, suffix: str, make: Callable[[Path], object]) -> Path:
    """The file's name follows its recipe, and it appears only once it is whole."""
    recipe = zlib.crc32(Path(__file__).read_bytes() + GENERATOR.read_bytes())
    path = folder / f"{stem}-{recipe:08x}{suffix}"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_stem("unfinished")
        make(unfinished)
        unfinished.replace(path)
    return path


def plain_trace(folder: Path, workload: str = "train", ops: int = EVENTS) -> Path:
    def make(path: Path) -> None:
        path.write_text(generated_ops(workload, ops))

    return kept(folder, f"{workload}-{ops}", ".trace", make)


def snapshot(folder: Path, memlab: Path, events: int = EVENTS) -> Path:
    def make(path: Path) -> None:
        ops = generated_ops("train", events * 2 // 3).splitlines()  # A free is two events.
        text = "\n".join(as_recorded(ops))
        command = [str(memlab), "convert", "-", str(path)]
        subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL, check=True)

    return kept(folder, f"train-{events}", ".pickle", make)
