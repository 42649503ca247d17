"""The installed wheel on a mock of NVIDIA's driver. Run it through tests/python/run.

A mock stream does nothing until someone waits for it, so memory that is reused too early gives
wrong bytes. PyTorch and CuPy are mocks too, which call the allocator as their sources do.
"""

import ctypes
import gc
import os
import subprocess
import sys
import unittest
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any
from unittest import mock

import outboard

MIB = 1 << 20
WORK = Path(os.environ["WORK"])
cuda = ctypes.CDLL("libcuda.so.1")
cxx = ctypes.CDLL(f"{WORK}/mock_torch.so")
cxx.call_allocate.restype = c_char_p
torch: Any = mock.Mock(__version__="0")
cupy: Any = mock.Mock()


def setUpModule() -> None:
    context = c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
    sys.modules.update(torch=torch, cupy=cupy)
    torch._C.__file__ = cxx._name
    torch.cuda.is_initialized.return_value = False
    cupy.cuda.driver.CUDADriverError = LookupError
    outboard.use_for_torch()
    outboard.use_for_cupy()


def new_stream() -> int:
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 1) == 0 and stream.value
    return stream.value


def allocate(size: int, stream: int = 0, device: int = 0) -> int:
    function, address = c_void_p(torch._C._cuda_customAllocator.call_args.args[0]), c_void_p()
    if error := cxx.call_allocate(
        function, c_size_t(size), device, c_void_p(stream), byref(address)
    ):
        raise RuntimeError(error.decode())
    return address.value or 0


def free(address: int) -> None:
    function = torch._C._cuda_customAllocator.call_args.args[1]
    CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(function)(address, 0, 0, 0)


def hook(setter: str) -> Callable[..., None]:
    """Every argument of a hook travels in a register of its own."""
    function = getattr(torch._C._cuda_customAllocator.return_value, setter).call_args.args[0]
    return lambda *given: CFUNCTYPE(None, *[c_uint64] * len(given))(function)(*given)


def begin_capture(pool: int, stream: int) -> None:
    allocator = torch._C._cuda_customAllocator.return_value
    function = allocator.set_begin_allocate_to_pool.call_args.args[0]
    cxx.call_begin(c_void_p(function), pool, c_void_p(stream))
    cuda.mock_capture_on(c_void_p(stream))


def fill(address: int, size: int, value: int, stream: int) -> None:
    assert cuda.cuMemsetD8Async(c_void_p(address), value, c_size_t(size), c_void_p(stream)) == 0


def fill_now(address: int, size: int, value: int, stream: int) -> None:
    fill(address, size, value, stream)
    assert cuda.cuStreamSynchronize(c_void_p(stream)) == 0


def device_waits() -> int:
    return int(cuda.mock_device_waits())


class Allocator(unittest.TestCase):
    def tearDown(self) -> None:
        cuda.mock_capture_on(None)
        hook("set_reset_fn")()
        self.assertEqual((outboard.stats().in_use, outboard.stats().reserved), (0, 0))
        self.assertEqual(cxx.count_filters(), 0)

    def assert_holds(self, address: int, size: int, value: int) -> None:
        cuda.cuCtxSynchronize()
        self.assertEqual(ctypes.string_at(address, size).count(value), size)

    def test_a_stream_reuses_its_memory_in_another_size_without_a_wait(self) -> None:
        for stream in (0, new_stream()):
            whole = allocate(8 * MIB, stream)
            waits, before = device_waits(), outboard.stats()
            free(whole)
            self.assertEqual(outboard.stats().deferred, 8 * MIB)
            parts = [allocate(size, stream) for size in (3 * MIB, 5 * MIB)]
            self.assertEqual(parts, [whole, whole + 3 * MIB])
            self.assertEqual(device_waits(), waits)
            self.assertEqual(outboard.stats(), before._replace(allocations=before.allocations + 2))
            for part in parts:
                free(part)
            outboard.trim()

    def test_no_stream_gets_memory_that_another_still_writes(self) -> None:
        for size in (100, 100_000, 4 * MIB):
            for is_recorded in (False, True):
                writer, next_user = new_stream(), new_stream()
                address = allocate(size, next_user if is_recorded else writer)
                fill(address, size, 1, writer)
                if is_recorded:
                    hook("set_record_stream_fn")(address, writer)
                free(address)
                address = allocate(size, next_user)
                fill_now(address, size, 2, next_user)
                self.assert_holds(address, size, 2)
                free(address)

    def test_a_stream_is_not_touched_once_it_is_destroyed(self) -> None:
        stream = new_stream()
        address = allocate(4 * MIB, stream)
        fill(address, 4 * MIB, 1, stream)
        cuda.cuStreamDestroy_v2(c_void_p(stream))
        free(address)
        self.assertEqual(allocate(4 * MIB), address)
        free(address)

    def test_a_pool_keeps_its_memory_until_its_last_graph_is_destroyed(self) -> None:
        stream, kept = new_stream(), set()
        for _ in range(2):
            begin_capture(7, stream)
            kept.add(address := allocate(4 * MIB, stream))
            free(address)
            cuda.mock_capture_on(None)
            hook("set_end_allocate_to_pool_fn")(0, 7, 0)
        self.assertEqual(len(kept), 1)
        for _ in range(2):
            outboard.trim()
            self.assertEqual(outboard.stats().in_use, 4 * MIB)
            hook("set_release_pool")(0, 7, 0)

    def test_a_capture_does_not_reuse_what_two_of_its_streams_use(self) -> None:
        stream = new_stream()
        begin_capture(1, stream)
        first = allocate(MIB, stream)
        hook("set_record_stream_fn")(first, new_stream())
        free(first)
        self.assertNotEqual(second := allocate(MIB, stream), first)
        hook("set_release_pool")(0, 1, 0)
        free(second)

    def test_a_capture_whose_pool_is_unknown_is_refused(self) -> None:
        stream = new_stream()
        cuda.mock_capture_on(c_void_p(stream))
        self.assertRaisesRegex(RuntimeError, "^RuntimeError.*allocate before", allocate, 1, stream)
        begin_capture(1, new_stream())
        cuda.mock_capture_on(c_void_p(stream))
        self.assertRaisesRegex(RuntimeError, "^RuntimeError.*allocate before", allocate, 1, stream)
        hook("set_release_pool")(0, 1, 0)

    def test_each_capture_that_has_not_ended_has_its_own_memory(self) -> None:
        first, second = new_stream(), new_stream()
        # PyTorch never ends a capture that has failed, as that of pool 1 has here.
        for pool, stream in ((1, first), (2, first), (3, second)):
            begin_capture(pool, stream)
        for stream, size in ((first, 2 * MIB), (second, 4 * MIB)):
            cuda.mock_capture_on(c_void_p(stream))
            free(allocate(size, stream))
        for pool, kept in ((1, 6 * MIB), (2, 4 * MIB), (3, 0)):
            hook("set_release_pool")(0, pool, 0)
            self.assertEqual(outboard.stats().in_use, kept)

    def test_small_arrays_are_aligned_for_textures(self) -> None:
        addresses = [allocate(size) for size in (1, 1, 700, 700, 4200, 4200)]
        self.assertEqual([it % 512 for it in addresses], [addresses[0] % 512] * 6)
        for address in addresses:
            free(address)

    def test_failures_are_thrown_as_the_types_that_pytorch_catches(self) -> None:
        for size in (1 << 40, (1 << 64) - 1):
            self.assertRaisesRegex(
                RuntimeError, "^OutOfMemoryError: Outboard.* in allocate", allocate, size
            )
        self.assertRaisesRegex(RuntimeError, "^RuntimeError.*no GPU 2", allocate, 1, 0, 2)
        self.assertRaisesRegex(RuntimeError, "no GPU -1", outboard.stats, -1)
        self.assertEqual(allocate(0), 0)

    def test_it_is_too_late_once_pytorch_has_used_a_gpu(self) -> None:
        with mock.patch.object(torch.cuda, "is_initialized", return_value=True):
            outboard.use_for_torch()
            self.assertRaisesRegex(RuntimeError, "before", outboard.use_for_torch.__wrapped__)

    def test_cupy_reuses_what_pytorch_freed_on_its_stream_and_raises_its_own_error(self) -> None:
        cupy_allocate, cupy_free = cupy.cuda.PythonFunctionAllocator.call_args.args
        stream = cupy.cuda.get_current_stream.return_value.ptr = new_stream()
        address, waits = allocate(4 * MIB, stream), device_waits()
        free(address)
        self.assertEqual((cupy_allocate(3 * MIB, 0), device_waits()), (address, waits))
        cupy_free(address, 0)
        cupy.cuda.memory.OutOfMemoryError = OverflowError
        self.assertRaises(OverflowError, cupy_allocate, 1 << 40, 0)

    def test_the_collector_does_not_clear_cupys_memory_object(self) -> None:
        pointer = cupy.cuda.PythonFunctionAllocator.return_value.malloc.return_value
        pointer.mem = []
        self.assertIs(cupy.cuda.set_allocator.call_args.args[0](1), pointer)
        self.assertFalse(gc.is_tracked(pointer.mem))

    def test_cupys_pool_is_emptied_only_if_cuda_has_started(self) -> None:
        for answer, calls in ((LookupError(), 0), (0, 1)):
            cupy.cuda.driver.ctxGetCurrent.side_effect = [answer]
            cupy.get_default_memory_pool.reset_mock()
            outboard.use_for_cupy()
            self.assertEqual(cupy.get_default_memory_pool().free_all_blocks.call_count, calls)


class OneCopy(unittest.TestCase):
    """The OpenMP code runs on the CPU device."""

    IMPORT = "import outboard"
    CHECK = """
import pathlib
values = (ctypes.c_float * 4)(1, 2, 3, 4)
openmp.twice(values, ctypes.c_long(4))
assert list(values) == [2, 4, 6, 8]
paths = {line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines()}
print(*sorted(it for it in paths if "liboutboard" in it or "libomptarget" in it))
"""

    def copies(self, first: str, second: str, *launcher: str, **environment: str) -> list[str]:
        code = f"import ctypes\n{first}\n{second}\n{self.CHECK}"
        environment = os.environ | {"OMP_TARGET_OFFLOAD": "mandatory"} | environment
        command = [*launcher, sys.executable, "-Werror", "-c", code]
        return subprocess.check_output(
            command, env=environment, text=True, stderr=subprocess.STDOUT
        ).split()

    def test_whichever_is_loaded_first_is_the_only_one(self) -> None:
        command, load = os.environ["OUTBOARD"], f"openmp = ctypes.CDLL('{WORK}/openmp_cpu.so')"
        links = subprocess.check_output([command, "lib-dir"], text=True).strip()
        built = [str(Path(links, "liboutboard.so").resolve())]
        wheels = [str(Path(outboard.__file__).resolve().with_name("liboutboard.so"))]
        self.assertEqual(self.copies(self.IMPORT, load), wheels)
        self.assertEqual(self.copies(self.IMPORT, load, LD_LIBRARY_PATH=links), wheels)
        self.assertEqual(self.copies(load, self.IMPORT, LD_LIBRARY_PATH=links), built)
        self.assertEqual(self.copies(self.IMPORT, load, command, "run"), built)
        self.assertEqual(self.copies(load, self.IMPORT, command, "run"), built)
        with self.assertRaises(subprocess.CalledProcessError) as raised:
            self.copies(load, self.IMPORT)
        self.assertIn("will not share Outboard's heap", raised.exception.output)


if __name__ == "__main__":
    unittest.main()
