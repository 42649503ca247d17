"""Makes Outboard's heap PyTorch's allocator."""

import ctypes
import functools

from . import _library

_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
# What the library throws with, in the order of its `Cxx`. It can do without the last two.
_CXX = (
    "_ZSt21__throw_runtime_errorPKc",
    "__cxa_allocate_exception",
    "__cxa_throw",
    f"_Z{_STRING}C1EPKcRKS3_",
    f"_Z{_STRING}D1Ev",
    f"_ZN3c105ErrorC1ENS_14SourceLocationE{_STRING}E",
    "_ZTVN3c1016OutOfMemoryErrorE",
)
# Without these a tensor on a second stream, or in a graph, would be overwritten.
_HOOKS = {
    "set_record_stream_fn": "torch_record_stream",
    "set_reset_fn": "torch_empty_cache",
    "set_begin_allocate_to_pool": "torch_begin_capture",
    "set_end_allocate_to_pool_fn": "torch_end_capture",
    "set_release_pool": "torch_release_pool",
}


@functools.cache
def use_for_torch() -> None:
    """Makes PyTorch allocate from Outboard's heap. Call it before PyTorch first uses a GPU."""
    import torch

    if torch.version.cuda is None:
        raise RuntimeError("Outboard: this PyTorch was not built for CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError("Outboard: call use_for_torch() before PyTorch first uses a GPU")

    # `CUDAPluggableAllocator` makes this same call, but wants the functions to be public symbols.
    functions = map(_library.address_of, ("torch_allocate", "torch_free"))
    allocator = torch._C._cuda_customAllocator(*functions)
    linked = ctypes.CDLL(torch._C.__file__)
    missing = [name for name in _HOOKS if not hasattr(allocator, name)]
    missing += [name for name in _CXX[:-2] if not hasattr(linked, name)]
    if missing:
        raise RuntimeError(f"Outboard: PyTorch {torch.__version__} lacks {', '.join(missing)}")

    found = (ctypes.cast(getattr(linked, name, None) or 0, ctypes.c_void_p) for name in _CXX)
    _library.torch_prepare((ctypes.c_void_p * len(_CXX))(*found))
    for setter, name in _HOOKS.items():
        getattr(allocator, setter)(_library.address_of(name))
    torch._C._cuda_changeCurrentAllocator(allocator)
