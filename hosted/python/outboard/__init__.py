"""Outboard's heap as the GPU allocator of PyTorch and CuPy.

Importing this loads Outboard, so OpenMP code that is loaded afterwards runs on it too.
"""

import ctypes
from typing import NamedTuple

from . import _library
from ._cupy import use_for_cupy
from ._torch import use_for_torch

__all__ = ["Stats", "stats", "trim", "use_for_cupy", "use_for_torch"]


class Stats(NamedTuple):
    """The device memory of one GPU's heap, whoever in the process allocated it."""

    requested: int
    """Bytes that live allocations asked for."""
    in_use: int
    """Bytes that they take, after rounding."""
    peak_in_use: int
    deferred: int
    """Bytes that were freed, and that work on the GPU may still use."""
    cached: int
    """Bytes in blocks that hold nothing."""
    reserved: int
    """Bytes held from the driver."""
    peak_reserved: int
    allocations: int
    """How many have been made."""
    misses: int
    """How many of them called the driver."""


def stats(device: int = 0) -> Stats:
    """The statistics of the GPU that CUDA gives this number."""
    if ctypes.c_int(device).value != device:
        raise RuntimeError(f"Outboard: there is no GPU {device}")
    fields = (ctypes.c_uint64 * len(Stats._fields))()
    if not _library.stats(device, fields):
        raise _library.last_refusal()
    return Stats(*fields)


def trim() -> None:
    """Waits for the GPUs that the frameworks use, and gives unused blocks back to the driver."""
    if not _library.trim():
        raise _library.last_refusal()
