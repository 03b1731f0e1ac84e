"""Calls an optimized model and an exported one on a GPU, in the ways that programs do, and compares with PyTorch.
It needs the package, installed or on PYTHONPATH with `tune` on PATH. The arguments are unittest's."""

import copy
import importlib
import runpy
import subprocess
import sys
import tempfile
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import tunefork
from tunefork import program

MODEL = Path(__file__).resolve().parents[1] / "data/models/normed_convolution.py"
SOURCE = runpy.run_path(str(MODEL))
# Kernels have a shorter way for calls that are like the last few.
REPEATS = 6


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-4, rtol=2e-4)


class Calls:
    """`make()` gives a tuned model, whose `trains` says in which mode."""

    def setUp(self):
        torch.backends.cudnn.allow_tf32 = False
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.fast = self.make()
        self.plain = SOURCE["Model"]().cuda().train(self.trains)
        self.plain.load_state_dict(self.fast.state_dict())
        self.x = SOURCE["get_inputs"]()[0].cuda()
        self.enterContext(torch.no_grad())
        self.assert_tuned()

    def assert_alike(self, x, calls=1):
        for _ in range(calls):
            assert_close(self.fast(x), self.plain(x))
        assert_close(self.fast.state_dict(), self.plain.state_dict())

    def assert_tuned(self):
        self.assert_alike(self.x, REPEATS)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            self.fast(self.x)
        self.plain(self.x)
        self.assertNotIn("aten::conv2d", {it.name for it in profile.events()})

    def test_other_tensors(self):
        shifted = torch.randn(self.x.numel() + 1, device="cuda")[1:].view_as(self.x)
        for x in (self.x + 1, self.x.mT, shifted, self.x[:3], self.x.contiguous(memory_format=torch.channels_last)):
            self.assert_alike(x, 2)
            self.assert_tuned()

    def test_changed_weights(self):
        other = SOURCE["Model"]().state_dict()
        for edit in (
            lambda it: it.load_state_dict(other),
            lambda it: it.convolution.weight.mul_(2),
            lambda it: setattr(it.norm.bias, "data", it.norm.bias + 1),
            lambda it: setattr(it.norm, "weight", torch.nn.Parameter(-it.norm.weight)),
            lambda it: it.cpu().cuda(),
        ):
            edit(self.fast), edit(self.plain)
            self.assert_tuned()

    def test_a_stream_that_is_behind(self):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(REPEATS):
                torch.cuda._sleep(10_000_000)
                self.assert_alike(torch.randn_like(self.x))

    def test_a_captured_graph(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = self.fast(self.x)
        for _ in range(3):
            self.x.normal_()
            graph.replay()
            assert_close(y, self.plain(self.x))
        self.assert_tuned()

    def test_threads(self):
        @torch.no_grad()
        def work(_):
            with torch.cuda.stream(torch.cuda.Stream()):
                inputs = [torch.randn_like(self.x) for _ in range(30)]
                assert_close([*map(self.fast, inputs)], [*map(self.plain, inputs)])

        torch.cuda.synchronize()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(8)))

    @torch.enable_grad()
    def test_gradients(self):
        self.x.requires_grad_()
        self.assert_tuned()
        found, wanted = (
            torch.autograd.grad(it(self.x).square().mean(), [self.x, *it.parameters()])
            for it in (self.fast, self.plain)
        )
        assert_close(found, wanted)
        self.assert_alike(self.x)

    def test_a_copy(self):
        self.fast = copy.deepcopy(self.fast)
        self.assert_alike(self.x, REPEATS)


class Optimized(Calls, unittest.TestCase):
    trains = False

    def make(self):
        model = SOURCE["Model"]().cuda().train(self.trains)
        return tunefork.optimize(model, SOURCE["get_inputs"]()[0].cuda(), time="1m")


class OptimizedInTraining(Optimized):
    trains = True


class Exported(Calls, unittest.TestCase):
    trains = True

    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        for arguments in (("--gpu=0", "--budget=1", "--no-baseline"), ("export", "--format=torch", "-o", "fast.py")):
            command = [program.path(), *arguments, "--space", MODEL, "--precision=fp32"]
            subprocess.run(command, cwd=folder, env=program.environment(), check=True)
        sys.path.insert(0, str(folder))
        cls.module = importlib.import_module("fast")

    def make(self):
        return self.module.ModelNew().cuda()


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = torch.nn.Conv2d(16, 32, 3, padding=1), torch.nn.Linear(64, 64)

    def forward(self, x, rows, scale):
        return self.convolution(x).relu() * scale + 1, self.linear(rows).tanh() * scale


class Precisions(unittest.TestCase):
    def errors(self, scale):
        """Of the convolution and the product, each as ours and as PyTorch's."""
        model = Scaled().cuda().eval()
        x, rows = torch.randn(8, 16, 64, 64, device="cuda"), torch.randn(8192, 64, device="cuda")
        fast = tunefork.optimize(model, (x, rows, 0.5), time="1m")
        self.assertNotRegex(tunefork.explain(fast), r"(?m)^  PyTorch ")
        exact = copy.deepcopy(model).double()(x.double(), rows.double(), scale)
        found = zip(fast(x, rows, scale), model(x, rows, scale), exact, strict=True)
        return [[float((it - wanted).norm() / wanted.norm()) for it in both] for *both, wanted in found]

    def setUp(self):
        torch.backends.cudnn.allow_tf32 = True
        self.enterContext(torch.no_grad())

    def test_only_convolutions_are_rounded_by_default(self):
        for scale in (0.5, 3.0):
            convolution, product = self.errors(scale)
            self.assertLess(convolution[0], 1e-3)
            self.assertLess(product[0], 2e-6)

    def test_autocast(self):
        with torch.autocast("cuda", torch.bfloat16):
            for ours, usual in self.errors(0.5):
                self.assertLess(ours, 2 * usual)


if __name__ == "__main__":
    unittest.main()
