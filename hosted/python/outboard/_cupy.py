"""Makes Outboard's heap CuPy's allocator."""

import contextlib
import ctypes
from typing import Any

from . import _library

_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyObject_GC_UnTrack", ctypes.pythonapi)
)


def use_for_cupy() -> None:
    """Makes CuPy allocate from Outboard's heap. Arrays that exist stay in CuPy's own pool."""
    import cupy

    current_stream = cupy.cuda.get_current_stream

    # CuPy's allocator of C functions is not told the stream, and cannot fail.
    def allocate(size: int, device: int) -> int:
        address: int = _library.allocate(size, device, current_stream(device).ptr)
        if address:
            return address
        refusal = _library.last_refusal()
        if isinstance(refusal, MemoryError):
            raise cupy.cuda.memory.OutOfMemoryError(size, -1) from refusal
        raise refusal

    make_pointer = cupy.cuda.PythonFunctionAllocator(allocate, _library.free).malloc

    def allocator(size: int) -> Any:
        pointer = make_pointer(size)
        # When Python collects a cycle that holds an array, it may clear this object's reference to
        # `free` first, and the memory would leak. It refers to nothing else, so it is in no cycle.
        _hide_from_collector(pointer.mem)
        return pointer

    cupy.cuda.set_allocator(allocator)
    # Emptying CuPy's pool starts CUDA, which a child that is forked later could not use. So do it
    # only if CUDA has started, which is when asking for the context does not fail.
    with contextlib.suppress(cupy.cuda.driver.CUDADriverError):
        cupy.cuda.driver.ctxGetCurrent()
        cupy.get_default_memory_pool().free_all_blocks()
