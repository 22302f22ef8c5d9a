"""Inputs other than one trace, which grow in one way each."""

import json
import random
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmark_setup import HERE
from logs import message, training_line
from shapes import MIB

Words = Sequence[object]

# Writes an input of some size in an empty folder, and gives memlab's arguments.
Maker = Callable[[Path, int], Words]

INPUTS: dict[str, tuple[Maker, int]] = {}


def grows(name: str, count: int) -> Callable[[Maker], Maker]:
    """Registers a maker, with a size at which starting memlab is not most of the cost."""

    def register(maker: Maker) -> Maker:
        INPUTS[name] = maker, count
        return maker

    return register


def write(path: Path, lines: Iterable[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


# ---- Logs ----


@grows("log, lines", 200_000)
def log_lines(folder: Path, count: int) -> Words:
    rng = random.Random(1)
    block = "".join(training_line(rng) for _ in range(1000))
    return ["explain", write(folder / "log", [block * (count // 1000), message(0, 500)])]


@grows("log, messages", 20_000)
def log_messages(folder: Path, count: int) -> Words:
    return ["explain", write(folder / "log", (message(i % 8, i / 7) for i in range(count)))]


@grows("log, ranks", 400)
def log_ranks(folder: Path, count: int) -> Words:
    return ["explain", write(folder / "log", (message(i, i / 7) for i in range(count)))]


@grows("log, messages cut short", 20_000)
def log_stumps(folder: Path, count: int) -> Words:
    return ["explain", write(folder / "log", (message(i % 64, 1)[:90] for i in range(count)))]


# ---- Folders and zips ----


def write_ranks(folder: Path, ranks: int, blocks: int) -> Path:
    for rank in range(ranks):
        ops = (f"a {i} {4096 + 512 * rank} 0 tag=t{i % 9}" for i in range(blocks))
        write(folder / "job" / f"rank{rank}.trace", ops)
    return folder / "job"


@grows("folder, ranks", 400)
def folder_ranks(folder: Path, count: int) -> Words:
    return ["explain", write_ranks(folder, count, 50), "--capacity", "4MiB"]


@grows("folder, events", 20_000)
def folder_events(folder: Path, count: int) -> Words:
    return ["explain", write_ranks(folder, 8, count)]


@grows("folder, logs", 400)
def folder_logs(folder: Path, count: int) -> Words:
    for rank in range(count):
        write(folder / "job" / f"rank{rank}.log", [message(rank, rank / 7)])
    return ["explain", folder / "job"]


@grows("zip, ranks", 400)
def zip_ranks(folder: Path, count: int) -> Words:
    return ["fit", shutil.make_archive(str(folder / "job"), "zip", write_ranks(folder, count, 50))]


@grows("zip, other files", 6000)
def zip_others(folder: Path, count: int) -> Words:
    with zipfile.ZipFile(folder / "job.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rank0.trace", "a 1 512 0\n")
        for i in range(count):
            archive.writestr(f"samples/{i}.txt", f"sample {i}\n")
    return ["explain", folder / "job.zip"]


# ---- Lifetimes and plans ----


def write_lifetimes(folder: Path, count: int, longest: int) -> Path:
    rng = random.Random(1)
    rows = (f"b{i},{i},{i + rng.randint(1, longest)},{rng.randint(1, MIB)}" for i in range(count))
    return write(folder / "blocks.csv", ["id,lower,upper,size", *rows])


@grows("minimalloc CSV, rows", 50_000)
def csv_rows(folder: Path, count: int) -> Words:
    return ["info", write_lifetimes(folder, count, 100)]


# The search takes its budget whatever the size, which would hide the rest.
@grows("plan, short lifetimes", 20_000)
def plan_short(folder: Path, count: int) -> Words:
    return ["replay", write_lifetimes(folder, count, 100), "--options", "budget:0"]


@grows("plan, long lifetimes", 10_000)
def plan_long(folder: Path, count: int) -> Words:
    return ["replay", write_lifetimes(folder, count, count), "--options", "budget:0"]


# ---- Models ----


def train(folder: Path, config: dict[str, object], options: str = "") -> Words:
    small = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64}
    path = write(folder / "config.json", [json.dumps(small | config)])
    script = f"require 'memlab.workloads'.train {{ model = ..., length = 16, {options} }}"
    return ["run", write(folder / "train.lua", [script]), path]


@grows("model, layers", 200)
def model_layers(folder: Path, count: int) -> Words:
    return train(folder, {"num_hidden_layers": count})


@grows("model, sharded layers", 200)
def model_sharded(folder: Path, count: int) -> Words:
    return train(folder, {"num_hidden_layers": count}, "fsdp = 8, checkpoint = true, lora = 8")


@grows("model, dense layers", 200)
def model_dense(folder: Path, count: int) -> Words:
    config: dict[str, object] = {"model_type": "qwen3_moe", "num_hidden_layers": count}
    config |= {"moe_intermediate_size": 8, "mlp_only_layers": [0] * (100 * count)}
    return train(folder, config, "steps = 1")


@grows("model, passes", 20)
def model_passes(folder: Path, count: int) -> Words:
    return train(folder, {}, f"accumulation = {count}")


# ---- Golden files ----


def golden(folder: Path, value: str) -> Words:
    """The file is written, and then read."""
    assertion = f"it('holds', function() assert.matches_golden({value}, 'it') end)"
    spec = write(folder / "a_spec.lua", ["os.remove 'golden/a_spec/it.json'", assertion, assertion])
    return ["test", spec, "--update"]


@grows("golden file, records", 5000)
def golden_records(folder: Path, count: int) -> Words:
    return golden(folder, f"require 'pl.tablex'.new({count}, {{ bytes = 1, name = 'a' }})")


@grows("golden file, text", 200_000)
def golden_text(folder: Path, count: int) -> Words:
    return golden(folder, f"('a'):rep({count}) .. ('/a'):rep({count}) .. (' /a'):rep({count} / 9)")


# ---- Grids ----


def sweep(folder: Path, *lines: str) -> Words:
    write(folder / "a.trace", ["a 1 512 0"])
    grid = write(folder / "grid.yaml", [*lines, "baseline: caching"])
    return ["sweep", grid, *(f"--output={folder}/rows.{kind}" for kind in ("md", "tex", "csv"))]


@grows("grid, workloads", 300)
def grid_workloads(folder: Path, count: int) -> Words:
    write_ranks(folder, count, 1)
    return sweep(folder, "workloads: job/*", "policies: [caching, bfc]")


@grows("grid, capacities", 300)
def grid_capacities(folder: Path, count: int) -> Words:
    capacities = [(1000 + i) * MIB for i in range(count)]
    return sweep(folder, "workloads: a.trace", "policy: [caching, bfc]", f"capacity: {capacities}")


@grows("grid, options", 300)
def grid_options(folder: Path, count: int) -> Words:
    policies = f"policies: [caching, pytorch: [max_split_size_mb: {list(range(21, 21 + count))}]]"
    return sweep(folder, "workloads: a.trace", policies)


# ---- A capture's log ----


def capture(folder: Path, lines: Iterable[object]) -> Words:
    log = write(folder / "log", map(json.dumps, lines))
    program = HERE.parent / "spec/support/fake_program.lua"
    script = 'cat "$0" >>"$MEMLAB_CAPTURE/log"; exec luajit "$1"'
    return ["capture", "--allow-writes", "--", "sh", "-c", script, log, program]


@grows("capture's log, lines", 20_000)
def capture_lines(folder: Path, count: int) -> Words:
    report = {"event": "progress", "pid": 1, "steps": 0}
    return capture(folder, (report | {"requests": i} for i in range(count)))


@grows("capture's log, one line", 5_000_000)
def capture_line(folder: Path, count: int) -> Words:
    return capture(folder, [{"event": "ended", "pid": 1, "error": "x" * count}])


# ---- Virtual memory ----


def paged(folder: Path, blocks: int, pages: int) -> Words:
    ops = [
        *(f"a {i} {pages * 2 * MIB} 0" for i in range(blocks)),
        *(f"f {i}" for i in range(0, blocks, 2)),
        *(f"a {i} {pages * 4 * MIB} 0" for i in range(0, blocks, 4)),
    ]
    path = HERE.parent / "scripts/policies/remap.lua"
    return ["replay", write(folder / "a.trace", ["device 0 unbounded", *ops]), "--policy", path]


@grows("virtual memory, blocks", 10_000)
def paged_blocks(folder: Path, count: int) -> Words:
    return paged(folder, count, 1)


@grows("virtual memory, pages of a block", 10_000)
def paged_pages(folder: Path, count: int) -> Words:
    return paged(folder, 4, count)


@grows("virtual memory, mappings of a page", 10_000)
def paged_views(folder: Path, count: int) -> Words:
    policy = """local page
    return { place = function(pool, size)
      local view = pool:reserve(size)
      page = page or pool:create_page()
      pool:map(view, 0, page)
      return view, 0, size
    end }"""
    ops = [f"a 1 {2 * MIB} 0", "f 1"] * count
    path = write(folder / "views.lua", [policy])
    return ["replay", write(folder / "a.trace", ops), "--policy", path]
