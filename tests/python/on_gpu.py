"""The installed wheel under the real PyTorch and CuPy. Run it through tests/python/run."""

import ctypes
import gc
import os
import random
import re
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import outboard
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "benches/heap"))
import workloads

MIB = 1 << 20
# GPU clock cycles: long enough for the host to have queued all that follows.
A_WHILE = 500_000_000


def full(size: int, value: int) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


def python(code: str) -> "subprocess.Popen[str]":
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code], stdout=pipe, stderr=pipe, text=True)


def output_of(child: "subprocess.Popen[str]") -> str:
    output, errors = child.communicate()
    if child.returncode or re.search("Traceback|Exception ignored|(?i:outboard: )", errors):
        raise AssertionError(f"the child ended with {child.returncode}:\n{errors}")
    return output


def setUpModule() -> None:
    outboard.use_for_torch()
    outboard.use_for_cupy()


class Results(unittest.TestCase):
    def test_training_and_decoding_give_what_they_do_on_pytorchs_allocator(self) -> None:
        names = ["training", "decoding"]
        code = f"import sys; sys.path[:] = {sys.path}; import workloads as it"
        stock = python(f"{code}; print(*map(it.run, {names}))")
        loss, tokens = map(workloads.run, names)
        expected = [float(it) for it in output_of(stock).split()]
        print(f"loss {loss} and tokens {tokens}; on PyTorch's allocator {expected}")
        # The backward pass of attention adds in no fixed order.
        self.assertAlmostEqual(loss, expected[0], delta=1e-3)
        self.assertEqual(tokens, expected[1])
        self.assertGreater(outboard.stats().peak_in_use, 4000 * MIB)


class Threads(unittest.TestCase):
    def test_a_graph_of_a_backward_pass_gives_the_right_gradients(self) -> None:
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3))).cuda()
        x, graph = torch.randn(1024, 1024, device="cuda"), torch.cuda.CUDAGraph()

        def gradients() -> tuple[torch.Tensor, ...]:
            # PyTorch runs the backward pass on a thread of its own.
            return tuple(torch.autograd.grad(model(x).square().sum(), list(model.parameters())))

        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            gradients()
        with torch.cuda.graph(graph):
            captured = gradients()
        for _ in range(3):
            torch.cuda.empty_cache()
            others = [full(4 * MIB, 7) for _ in range(32)]
            x.normal_()
            graph.replay()
            torch.testing.assert_close(captured, gradients(), rtol=1e-3, atol=1e-2)
            self.assertTrue(all(it.eq(7).all() for it in others))

    def test_threads_on_streams_of_their_own_keep_their_bytes(self) -> None:
        def count_wrong(value: int) -> int:
            pick = random.Random(value)
            with torch.cuda.stream(torch.cuda.Stream()):
                kept = [full(1, value)] * 8
                wrong = kept[0].ne(value).sum()
                for _ in range(500):
                    slot = pick.randrange(len(kept))
                    # The stream lags behind, so the memory is freed before it has been read.
                    torch.cuda._sleep(A_WHILE // 2000)
                    wrong += kept[slot].ne(value).sum()
                    kept[slot] = full(int(2 ** pick.uniform(4, 25)), value)
                return int(wrong)

        with ThreadPoolExecutor(4) as threads:
            self.assertEqual(list(threads.map(count_wrong, range(1, 5))), [0] * 4)


class Processes(unittest.TestCase):
    FORK_AND_EXIT = """
import os, cupy, outboard, torch
outboard.use_for_torch()
outboard.use_for_cupy()
x, graph = torch.ones(1024, 1024, device="cuda"), torch.cuda.CUDAGraph()
y, cycle = x @ x, [cupy.empty(1 << 20)]
cycle.append(cycle)
with torch.cuda.graph(graph):
    z = x + 1
if os.fork() == 0:
    del y
    os._exit(0)
print(os.wait()[1], int(y[0, 0]))
graph.replay()
"""

    def test_the_manuals_examples_run_and_a_busy_process_forks_and_exits(self) -> None:
        examples = re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
        )
        busy, *others = [python(code) for code in (self.FORK_AND_EXIT, *examples)]
        self.assertEqual([output_of(it).split()[-1] for it in others], ["MiB", "MiB"])
        self.assertEqual(output_of(busy).split(), ["0", "1024"])


class Refusals(unittest.TestCase):
    def test_pytorch_refuses_what_its_interface_lacks(self) -> None:
        def tune_convolution() -> None:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(1, 8, 32, 32, device="cuda"))

        share = full(8, 1).untyped_storage()._share_cuda_
        for call in (
            share,
            torch.cuda.memory_allocated,
            torch.cuda.memory_snapshot,
            tune_convolution,
        ):
            with self.subTest(call), self.assertRaisesRegex(RuntimeError, "does not yet support"):
                call()


class Allocator(unittest.TestCase):
    def setUp(self) -> None:
        # Loading a kernel waits for the GPU, which would hide a race.
        full(MIB, 1).clone().eq(1).all().item()
        gc.collect()
        torch.cuda.empty_cache()

    def test_a_stream_reuses_its_memory_in_another_size_without_waiting(self) -> None:
        address = full(64 * MIB, 1).data_ptr()
        torch.cuda._sleep(A_WHILE)
        parts = [full(20 * MIB, 2), full(30 * MIB, 3)]
        self.assertFalse(torch.cuda.current_stream().query())
        self.assertEqual([it.data_ptr() - address for it in parts], [0, 20 * MIB])

    def test_memory_that_a_second_stream_reads_is_not_overwritten(self) -> None:
        side = torch.cuda.Stream()
        for size in (512, 100_000, 64 * MIB):
            source, copy = full(size, 1), full(size, 0)
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                torch.cuda._sleep(A_WHILE)
                copy.copy_(source)
            source.record_stream(side)
            del source
            later = [full(size, 2) for _ in range(4)]
            torch.cuda.synchronize()
            self.assertTrue(copy.eq(1).all() and all(it.eq(2).all() for it in later))

    def test_another_stream_does_not_get_memory_that_is_still_read(self) -> None:
        for size in (512, 100_000, 64 * MIB):
            source, copy = full(size, 1), full(size, 0)
            torch.cuda._sleep(A_WHILE)
            copy.copy_(source)
            del source
            with torch.cuda.stream(torch.cuda.Stream()):
                later = [full(size, 2) for _ in range(4)]
            torch.cuda.synchronize()
            self.assertTrue(copy.eq(1).all() and all(it.eq(2).all() for it in later))

    def test_a_graph_keeps_its_memory_until_it_is_destroyed(self) -> None:
        x, graph = full(16 * MIB, 1), torch.cuda.CUDAGraph()
        before = outboard.stats().in_use
        with torch.cuda.graph(graph):
            # Freed on another stream, so that the heap takes a fence in the middle of the capture.
            with torch.cuda.stream(torch.cuda.default_stream()):
                torch.empty(512 * MIB, dtype=torch.uint8, device="cuda")
            y = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")[: len(x)].copy_(x).clone()
            for _ in range(20):
                y = y + 1
        self.assertLess(outboard.stats().in_use - before, 660 * MIB)
        torch.cuda.empty_cache()
        others = [full(16 * MIB, 7) for _ in range(8)]
        x.fill_(5)
        graph.replay()
        self.assertTrue(y.eq(25).all() and all(it.eq(7).all() for it in others))
        del graph, y, others
        self.assertLess(outboard.stats().in_use - before, MIB)

    def test_running_out_of_memory_raises_each_frameworks_own_error(self) -> None:
        with self.assertRaisesRegex(torch.OutOfMemoryError, "Outboard"):
            full(1 << 42, 0)
        with self.assertRaises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(1 << 42, cupy.uint8)
        self.assertEqual(full(0, 1).sum() + full(10, 1).sum(), 10)

    def test_empty_cache_gives_memory_back(self) -> None:
        before = outboard.stats().reserved
        full(1024 * MIB, 1)
        self.assertGreater(outboard.stats().reserved, before)
        torch.cuda.empty_cache()
        self.assertLessEqual(outboard.stats().reserved, before)

    def test_an_array_that_a_cycle_holds_is_freed(self) -> None:
        before, array = outboard.stats().in_use, cupy.empty(MIB)
        cycle: list[object] = [array]
        cycle.append(cycle)
        del array, cycle
        gc.collect()
        self.assertEqual(outboard.stats().in_use, before)

    def test_cupy_reuses_what_pytorch_freed(self) -> None:
        address = full(64 * MIB, 1).data_ptr()
        self.assertEqual(cupy.empty(48 * MIB, cupy.uint8).data.ptr, address)

    def test_an_array_outlives_its_stream(self) -> None:
        for value in range(20):
            with cupy.cuda.Stream(non_blocking=True) as stream:
                array = cupy.full(4 * MIB, value, cupy.uint8)
            stream.synchronize()
            del stream
            self.assertTrue((array.get() == value).all())
        outboard.trim()

    def test_cupy_may_not_allocate_in_a_capture_of_its_own(self) -> None:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            with self.assertRaisesRegex(RuntimeError, "allocate before it"):
                cupy.empty(10)
            stream.end_capture()

    @unittest.skipUnless("OPENMP_LIBRARY" in os.environ, "OUTBOARD_GPU_CC is not set")
    def test_openmp_code_works_on_a_tensor_and_reuses_its_memory(self) -> None:
        openmp = ctypes.CDLL(os.environ["OPENMP_LIBRARY"])
        openmp.allocate.restype = ctypes.c_void_p
        tensor = torch.ones(64 * MIB, device="cuda")
        address = tensor.data_ptr()
        torch.cuda.synchronize()
        openmp.twice(ctypes.c_void_p(address), ctypes.c_long(len(tensor)))
        self.assertTrue(tensor.cpu().eq(2).all())
        del tensor
        self.assertEqual(openmp.allocate(ctypes.c_size_t(200 * MIB)), address)
        openmp.release(ctypes.c_void_p(address))


if __name__ == "__main__":
    unittest.main()
