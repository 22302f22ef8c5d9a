"""What a tensor on the device holds, and how well that is known.

Device memory is host memory, and keeps small results. Floats that only a skipped kernel could give
are unknown. Where a mask, an index or the program depends on them, seeded random numbers between 0
and 1 take their place.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from . import stand_ins
from .stand_ins import GUESSED, KNOWN, UNKNOWN, UNKNOWN_TRUE

MOST_FLOATS = 1 << 16
MOST_RANDOM_FLOATS = 1 << 22
MOST_INTEGER_BYTES = 32 << 20
SAMPLE_LENGTH = 64

# Each kind of randomness has its own generator, so that the program's own is left as it was.
_rankings = torch.Generator().manual_seed(0)
draws = torch.Generator().manual_seed(1)


def is_float(tensor: Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def is_small(tensor: Tensor, most_floats: int = MOST_FLOATS) -> bool:
    if is_float(tensor):
        return bool(tensor.numel() <= most_floats)
    return bool(tensor.numel() * tensor.element_size() <= MOST_INTEGER_BYTES)


def values_of(tensor: Tensor) -> int:
    return stand_ins.values_at(tensor.data_ptr()) if tensor.is_cuda and tensor.numel() else KNOWN


def is_as_in_memory(tensor: Tensor) -> bool:
    values = values_of(tensor)
    return values >= GUESSED or (values == UNKNOWN and not is_float(tensor))


def _memory_of(tensor: Tensor) -> Tensor:
    """A CPU tensor at the same addresses. Taking the storage would change what autograd reuses."""
    shape, strides = tensor.shape, tensor.stride()
    if not tensor.numel():
        return torch.empty(shape, dtype=tensor.dtype, device="cpu")
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    storage = torch._C._construct_storage_from_data_pointer(
        tensor.data_ptr(), torch.device("cpu"), span * tensor.element_size()
    )
    memory = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(storage, 0, shape, strides)
    torch._C._set_conj(memory, tensor.is_conj())
    torch._C._set_neg(memory, tensor.is_neg())
    return memory


@functools.cache
def _usual_floats() -> Tensor:
    return torch.rand(MOST_RANDOM_FLOATS, generator=torch.Generator().manual_seed(2), device="cpu")


def contents_of(tensor: Tensor, is_ranked: bool = False) -> Tensor:
    """Two unknown tensors of one shape are equal, as `x == x` needs, unless they are ranked."""
    values = values_of(tensor)
    if values >= GUESSED:
        return _memory_of(tensor) if tensor.is_cuda else tensor
    if not is_float(tensor):
        return torch.full(tensor.shape, values == UNKNOWN_TRUE, dtype=tensor.dtype, device="cpu")
    if is_ranked:
        return torch.rand(tensor.shape, generator=_rankings, device="cpu").to(tensor.dtype)
    return _usual_floats()[: tensor.numel()].view(tensor.shape).to(tensor.dtype)


def as_doubles(tensor: Tensor) -> Tensor:
    """For a kernel that takes fewer types on the CPU than on the device."""
    return contents_of(tensor).double()


def sample_of(tensor: Tensor) -> Tensor:
    """The start of the first row, with as many dimensions."""
    shape = [1] * (tensor.dim() - 1) + [min(size, SAMPLE_LENGTH) for size in tensor.shape[-1:]]
    return contents_of(tensor.as_strided(shape, tensor.stride()))


def store(output: Tensor, values: int, contents: Tensor | None = None) -> None:
    if not (output.is_cuda and output.numel()):
        return
    if contents is not None:
        _memory_of(output).copy_(contents)
    is_part = output._base is not None and output._base.numel() > output.numel()
    size = 0 if is_part else output.numel() * output.element_size()
    stand_ins.note_written(output.data_ptr(), size, values)
