"""The small values that steer a program.

No kernel runs, so each operator on the device is first called as usual, for its requests, and then
repeated on the CPU if its result is small.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .contents import (
    MOST_RANDOM_FLOATS,
    as_doubles,
    contents_of,
    draws,
    is_float,
    is_small,
    sample_of,
    store,
    values_of,
)
from .operators import Call, tensors_in
from .stand_ins import GUESSED, KNOWN, UNKNOWN, UNKNOWN_TRUE

_RANKING = {"argmax", "argmin", "kthvalue", "max", "min", "multinomial", "sort", "topk"}


def run_on_cpu(call: Call, contents: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """The tensors that the call updates, or else those that it returns."""

    def convert(value: Any, is_written: bool = False) -> Any:
        if isinstance(value, Tensor):
            return contents(value).clone() if is_written else contents(value)
        if isinstance(value, (list, tuple)):
            return [convert(each, is_written) for each in value]
        return None if isinstance(value, torch.Generator) else value

    op = call.op
    args = [convert(value, i in op.updated) for i, value in enumerate(call.args)]
    kwargs = {
        name: torch.empty(0, dtype=value.dtype, device="cpu") if name in op.outs else convert(value)
        for name, value in call.kwargs.items()
    }
    if op.is_random:
        kwargs["generator"] = draws
    result = op.overload(*args, **kwargs)
    return tensors_in([args[i] for i in op.updated] or [result])


Outcome = tuple[int, "Tensor | None"]
_NOT_COMPUTED: Outcome = (UNKNOWN, None)


def _sampled(call: Call, output: Tensor) -> Outcome:
    """A mask that is too large to compute, or is a summary of one, is all true or all false."""
    if call.op.is_pointwise or call.op.overwrites or call.op.name in ("all", "any"):
        (sample,) = run_on_cpu(call, sample_of)
        return UNKNOWN_TRUE if sample.any() else UNKNOWN, None
    return _NOT_COMPUTED


def _compute(call: Call, outputs: list[Tensor]) -> list[Outcome]:
    op, nothing = call.op, [_NOT_COMPUTED] * len(outputs)
    is_mask = len(outputs) == 1 and outputs[0].dtype == torch.bool
    if not (op.runs_on_cpu and (is_mask or any(map(is_small, outputs)))):
        return nothing
    operands = [value for name, value in call.kwargs.items() if name not in op.outs]
    inputs = tensors_in([*call.args[op.overwrites :], *operands])
    least = min(map(values_of, inputs), default=KNOWN)
    if least < GUESSED and op.name not in _RANKING and any(map(is_float, outputs)):
        return nothing
    wanted = [is_small(each) and (least >= GUESSED or not is_float(each)) for each in outputs]
    if not (any(wanted) and all(is_small(each, MOST_RANDOM_FLOATS) for each in inputs)):
        return [_sampled(call, outputs[0])] if is_mask else nothing
    contents: Callable[[Tensor], Tensor] = functools.partial(
        contents_of, is_ranked=op.name in _RANKING
    )
    results = run_on_cpu(call, as_doubles if op.name == "histc" else contents)
    values = KNOWN if least == KNOWN and not op.is_random else GUESSED
    return [
        (values, result) if is_wanted and result.shape == output.shape else _NOT_COMPUTED
        for output, result, is_wanted in zip(outputs, results, wanted)
    ]


def _try_compute(call: Call, outputs: list[Tensor]) -> list[Outcome]:
    """The CPU lacks some types, and refuses an index that a guess has put out of range."""
    try:
        return _compute(call, outputs)
    except (IndexError, RuntimeError, TypeError, ValueError):
        return [_NOT_COMPUTED] * len(outputs)


def run(call: Call) -> Any:
    if call.op.updated:  # The kernel may change them through other operators.
        outputs = tensors_in(call.args[i] for i in call.op.updated)
        outcomes = _try_compute(call, outputs)
        result = call()
    else:
        result = call()
        outputs = tensors_in((result,))
        outcomes = _try_compute(call, outputs)
    for output, outcome in zip(outputs, outcomes):
        with contextlib.suppress(RuntimeError):  # Its elements may overlap.
            store(output, *outcome)
    return result
