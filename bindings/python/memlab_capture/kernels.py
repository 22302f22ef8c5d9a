"""Which operators on the device are followed, and those whose values need a rule of their own."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import guesses, operators, stand_ins, values
from .contents import (
    MOST_RANDOM_FLOATS,
    as_doubles,
    contents_of,
    draws,
    is_as_in_memory,
    is_float,
    is_small,
    sample_of,
    store,
    values_of,
)
from .operators import Call
from .stand_ins import GUESSED, KNOWN, UNKNOWN, UNKNOWN_TRUE

LEAST_VOCABULARY = 200

# These write no values. The last gets a number on the device, which Python cannot be given.
_PASSED_OVER = re.compile(
    r"aten::(as_strided|view|unfold$|_reshape_alias|_nested|resize_|set_|is_set_to|record_stream"
    r"|_assert_async|_use_|_fused_sdp_choice|pow\.Tensor_Tensor_out)"
)

_this_thread = threading.local()


def _count(call: Call) -> int:
    tensor = call.args[0]
    dimension = call.args[1] if call.op.name.startswith("unique_dim") else 0
    if is_small(tensor, MOST_RANDOM_FLOATS):
        if tensor.dtype == torch.bool and call.op.name.startswith("_unique"):
            return int(contents_of(tensor).sum())  # It counts those that are true.
        return int(values.run_on_cpu(call, contents_of)[0].shape[dimension])
    if tensor.dtype == torch.bool and values_of(tensor) == UNKNOWN:
        return int(call.op.name != "nonzero")
    return int(tensor.shape[dimension] if dimension else tensor.numel())


def _run_counting(call: Call) -> Any:
    """Its kernel counts the results, and reads that back to size them."""
    if values_of(call.args[0]) != KNOWN:
        guesses.note("value", sets_shape=True)
    stand_ins.expect_count(getattr(_this_thread, "boxes_kept", None) or _count(call))
    try:
        return values.run(call)
    finally:
        stand_ins.expect_count(-1)


def _suppress_boxes(call: Call) -> Tensor:
    """Of boxes that are not known, none is suppressed, which leaves the most to work on."""
    boxes, scores, _ = call.args
    if min(values_of(boxes), values_of(scores)) == KNOWN:
        certainty, kept = KNOWN, values.run_on_cpu(call, as_doubles)[0]
    else:
        certainty, kept = GUESSED, torch.arange(len(boxes), device="cpu")
        guesses.note("value", sets_shape=True)
    _this_thread.boxes_kept = len(kept)  # The kernel selects them by a mask that it never filled.
    try:
        result: Tensor = call()
    finally:
        del _this_thread.boxes_kept
    if result.shape == kept.shape:
        store(result, certainty, kept)
    return result


def _pick_token(call: Call) -> Tensor:
    """End tokens lie near either end of a vocabulary, and one would cut generation short."""
    picked: Tensor = values.run(call)
    scores = call.args[0]
    size = scores.shape[-1] if scores.dim() else 0
    is_one_a_row = size >= LEAST_VOCABULARY and picked.numel() * size == scores.numel()
    if is_one_a_row and is_small(picked) and is_float(scores) and values_of(scores) < GUESSED:
        tokens = torch.empty(picked.shape, dtype=picked.dtype, device="cpu")
        store(picked, GUESSED, tokens.random_(size // 8, size - size // 8, generator=draws))
    return picked


def _read_number(call: Call) -> Any:
    number, (tensor,) = call(), call.args
    return number if is_as_in_memory(tensor) else contents_of(tensor).item()


def _compare(call: Call) -> bool:
    call()
    first, second = call.args
    contents: Any = contents_of if is_small(first) and is_small(second) else sample_of
    return bool(first.shape == second.shape and torch.equal(contents(first), contents(second)))


def _search(call: Call) -> Any:
    """For a number, the kernel would make one on the device, which Python cannot be given."""
    position = int(call.op.name == "searchsorted")
    args, among = list(call.args), call.args[1 - position]
    if isinstance(args[position], Tensor):
        return values.run(call)
    args[position] = torch.full((), args[position], device=among.device)
    return getattr(torch, call.op.name)(*args, **call.kwargs)


def _copy(call: Call) -> Any:
    target, source = call.args[:2]
    if target.is_cuda:
        return values.run(call)
    call()
    if is_small(source) and not is_as_in_memory(source):
        target.copy_(contents_of(source))
    return target


def _check_scaled_gradients(call: Call) -> None:
    """GradScaler finds no overflow."""
    call()
    for gradient in call.args[0]:
        store(gradient, UNKNOWN)
    store(call.args[1], GUESSED)


def _validate(call: Call) -> Tensor:
    """A distribution's check of its parameters, which made-up ones would fail."""
    verdict: Tensor = call()
    if values_of(call.args[0]) != KNOWN:
        store(verdict, UNKNOWN_TRUE)
    return verdict


_COUNTING = "nonzero _unique _unique2 unique_consecutive unique_dim unique_dim_consecutive"
_SPECIAL: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(_COUNTING.split(), _run_counting),
    "_local_scalar_dense": _read_number,
    "equal": _compare,
    **dict.fromkeys(["bucketize", "isin", "searchsorted"], _search),
    "copy_": _copy,
    "_amp_foreach_non_finite_check_and_unscale_": _check_scaled_gradients,
    "_is_all_true": _validate,
    **dict.fromkeys(["argmax", "multinomial"], _pick_token),
    "nms": _suppress_boxes,
}


def operator_names() -> list[str]:
    names = [name for name in operators.with_cuda_kernels() if not _PASSED_OVER.match(name)]
    return sorted({*names, "aten::copy_", "aten::_is_all_true", "torchvision::nms"})


def run(call: Call) -> Any:
    return _SPECIAL.get(call.op.name, values.run)(call)
