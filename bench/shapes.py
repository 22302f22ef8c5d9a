"""Traces that grow in one way each. All have a request that fails, for the analyses to find."""

import random
from collections.abc import Callable, Iterator

MIB = 1 << 20

Lines = Iterator[str]
Shape = Callable[[int], Lines]

SHAPES: dict[str, Shape] = {}


def shape(bytes_each: int, options: str = "") -> Callable[[Shape], None]:
    """Registers ops, on a device with that much for each thing, and then asks for all of it."""

    def register(ops: Shape) -> None:
        def lines(count: int) -> Lines:
            capacity = count * bytes_each + 100 * MIB
            yield f'device 0 capacity={capacity} options="{options}"'
            yield from ops(count)
            yield f"a {10 * count} {capacity * 3 // 4} 0"
            yield f"a {10 * count + 1} {capacity // 2} 0"

        SHAPES[ops.__name__.replace("_", " ")] = lines

    return register


@shape(MIB)
def blocks(count: int) -> Lines:
    rng = random.Random(1)
    yield from (f"a {i} {int(2 ** rng.uniform(9, 21))} 0" for i in range(count))
    yield from (f"f {i}" for i in range(0, count, 2))


@shape(12 * MIB)
def segments(count: int) -> Lines:
    yield from (f"a {i} {12 * MIB} 0" for i in range(count))
    yield from (f"f {i}" for i in range(1, count))
    yield "e"


@shape(3 * MIB)
def empty_caches(count: int) -> Lines:
    for i in range(count):
        yield from (f"a {i} {MIB - 512} 0", f"a {count} {12 * MIB} 0", f"f {count}", "e")


@shape(41 * MIB, "expandable_segments:True")
def holes(count: int) -> Lines:
    yield from (f"a {i} {40 * MIB} 0" for i in range(count))
    yield from (f"f {i}" for i in range(0, count, 2))
    yield "e"
    yield from (f"a {i} {(60 if i % 4 else 20) * MIB} 0" for i in range(0, count, 2))


@shape(3 * MIB)
def streams(count: int) -> Lines:
    for i in range(count):
        yield from (f"a {i} 4096 {i}", f"r {i} {(i + 1) % count}")
    yield from (f"f {i}" for i in range(0, count, 2))
    for _ in range(count):
        yield from (f"a {count} 4096 0", f"f {count}")


@shape(8192)
def streams_with_a_block_each(count: int) -> Lines:
    yield from (f"a {i} 4096 {i}" for i in range(count))


@shape(8192)
def streams_that_end_in_turn(count: int) -> Lines:
    for i in range(count):
        yield from (f"a {i} 4096 0", f"r {i} {i + 1}", f"f {i}")
    for i in range(count):
        yield from (f"s {i + 1}", f"a {i} 4096 0")


@shape(8192)
def streams_on_one_block(count: int) -> Lines:
    yield "a 0 512 0"
    yield from (f"r 0 {i + 1}" for i in range(count))
    yield "f 0"
    for i in range(count):
        yield from (f"s {i + 1}", f"a {i} 4096 0")


@shape(3 * MIB)
def pools(count: int) -> Lines:
    yield from (f"a {i} 4096 0 pool={i + 1}" for i in range(count))
    for i in range(0, count, 2):
        yield from (f"f {i}", f"release_pool {i + 1}")


@shape(3 * MIB)
def graph_captures(count: int) -> Lines:
    for i in range(count):
        yield from ("e", f"a {i} 4096 0 pool={i + 1}", f"f {i}")
    for i in range(0, count, 2):
        yield from (f"release_pool {i + 1}", "e")


@shape(3 * MIB)
def graphs(count: int) -> Lines:
    for i in range(count):
        yield from ("begin_graph 1", f"a {i} 4096 1 pool={i + 1}", f"f {i}", "end_graph")


@shape(8192, "graph_capture_record_stream_reuse:True")
def joins(count: int) -> Lines:
    yield "begin_graph 1"
    for i in range(count):
        side = 2 + i % 8
        yield from (f"a {i} 4096 1 pool=1", f"join {side} 1", f"launch {side} 0")
        yield from (f"r {i} {side}", f"f {i}", f"join 1 {side}")
    yield "end_graph"


@shape(8192)
def waits_and_pauses(count: int) -> Lines:
    for i in range(count):
        yield from ("begin step", f"a {i} 4096 0", "track_alloc 512", "launch 0 900", "end paused")
        yield from ("begin step", f"wait {1 + i % 8} 900", "end")


@shape(8192)
def tags(count: int) -> Lines:
    yield from (f"a {i} {512 * (1 + i % 12)} 0 tag=t{i}" for i in range(count))


@shape(8192)
def stacks(count: int) -> Lines:
    yield "frame 0 train.py 1 main"
    for i in range(1, count + 1):
        yield f"frame {i} /home/user/model/layer_{i % 50}.py {i} call_{i % 7}"
        yield f"stack {i} {i} 0"
        yield f"a {i} {512 * (1 + i % 12)} 0 stack={i}"


@shape(8192)
def scopes(count: int) -> Lines:
    for i in range(count):
        yield from (f"begin op{i}", f"a {i} 4096 0", f"a {count} 8192 0", f"f {count}", "end")


@shape(8192)
def nested_scopes(count: int) -> Lines:
    for i in range(count):
        yield from (f"begin op{i}", f"a {i} 4096 0")
    yield from ["end"] * count


@shape(MIB)
def failures(count: int) -> Lines:
    for i in range(count):
        yield from (f"a {i} {MIB // 2} 0", f"oom {(count + 100) * MIB} 0")
