"""The functions of bindings/cuda/hook.h, which says what each does."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_uint64
from typing import Any

import torch

UNKNOWN, UNKNOWN_TRUE, GUESSED, KNOWN = range(4)
REFUSAL, CRASH, READ_BACK, WORKSPACE, GUESS = range(5)

Listener = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_uint64, c_uint64)

# These calls are too short to be worth releasing the interpreter's lock.
_library = ctypes.PyDLL(None)


def _function(name: str, result: Any, *parameters: Any) -> Callable[..., int]:
    function = _library["mlc_" + name]
    function.restype, function.argtypes = result, parameters
    return function


MOST_DEVICES = c_int.in_dll(_library, "mlc_most_devices").value
positions = (c_uint64 * MOST_DEVICES).in_dll(_library, "mlc_positions")
find_block = _function("find_block", c_int64, c_uint64)
values_at = _function("values_at", c_int, c_uint64)
note_written = _function("note_written", None, c_uint64, c_uint64, c_int)
expect_count = _function("expect_count", None, c_int64)
expect_ranks = _function("expect_ranks", None, c_int)
outside_bytes = _function("outside_bytes", c_uint64, c_int)
_attach = _function("attach", None, Listener, c_int, c_int, c_int)

_listeners: list[object] = []  # The library does not keep one alive.


def _encode(version: tuple[int, ...]) -> int:
    major, minor, patch = version[:3]
    return major * 10000 + minor * 100 + patch


def attach(listener: Callable[[int, bytes | None, int, int], None]) -> None:
    """The stand-ins then pass for the releases that torch was built with."""
    _listeners.append(Listener(listener))
    has_nccl = hasattr(torch._C, "_nccl_version")
    _attach(
        _listeners[-1],
        torch._C._cuda_getCompiledVersion(),
        _encode(torch._C._cudnn.getCompileVersion()),
        _encode(torch.cuda.nccl.version()) if has_nccl else 0,
    )
