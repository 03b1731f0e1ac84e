"""tunefork.optimize and the torch.compile back end."""

import copy
import fcntl
import gc
import os
import pickle
import random
import runpy
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from optimizing_support import EMULATOR_UUID, Evaluated, OnProcessor
from support import BUILD

import tunefork  # isort: skip
from tunefork import program, tuning
from tunefork.backend import compile_graph
from tunefork.bytecode import without_arguments

SCALES = [1]


class Config:
    gain = 2

    def scaled(self, x):
        return x * self.gain


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(6)
        self.config = Config()
        self.register_buffer("unused", torch.randn(5, 4))

    def forward(self, x):
        return self.config.scaled(self.norm(self.linear(x)).relu()) * SCALES[0]


def shifted(x, *, by=1):
    return x + by


class Gate(nn.Module):
    """It uses its arguments in another order than it takes them."""

    def __init__(self):
        super().__init__()
        self.act = nn.PReLU()

    def forward(self, x, gate):
        return x if x is gate else shifted(self.act(gate)) * x


class Mixed(nn.Module):
    """It has an operator that nothing runs, random numbers, a break, and views that are changed across all of them."""

    def forward(self, x):
        whole = (x.mT + 1).exp()
        first = whole[0]
        noisy = nn.functional.dropout(whole.lgamma())
        first.mul_(2)
        x.add_(1)
        if x.sum() > 0:
            first.neg_()
        return whole, noisy, first > 1, whole.max(1)[1].sum()


class Tabled(nn.Module):
    table = None

    def forward(self, given):
        if self.table is None:
            self.table = torch.arange(4.0).cos()
        return given["x"] * self.table


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.head = nn.LSTM(4, 2), nn.Linear(2, 3)

    def forward(self, x):
        return self.head(self.layer(x)[0])


class Optimizing(OnProcessor):
    def optimized(self, model, *inputs, **options):
        """With a twin of the model as it was before."""
        plain = copy.deepcopy(model)
        return tunefork.optimize(model, inputs, **options), plain

    def on_emulator(self, model, *inputs):
        def briefly(arguments, *others, run=tuning._run):
            return run([*arguments, *["--budget=1"] * ("export" not in arguments)], *others)

        self.use_emulator()
        with mock.patch.object(tuning, "_run", briefly):
            return self.optimized(model, *inputs, time="10m")

    def test_a_call_that_is_all_in_c(self):
        x, gate = torch.randn(2, 4, 4)
        fast, plain = self.on_emulator(Gate(), x, gate)

        def settle():
            for _ in range(3):
                fast._tunefork.calls_without_shortcut = 0
                self.assert_like(fast, plain, x, gate)
            self.assertEqual(self.launches, ["direct"])

        x.requires_grad_(), gate.requires_grad_()
        settle()
        found, wanted = (torch.autograd.grad(it(x, gate).sin().sum(), (x, gate, it.act.weight)) for it in (fast, plain))
        self.assertEqual(self.launches, ["direct"] * 2)
        torch.testing.assert_close(found, wanted)
        self.assert_like(fast, plain, x, gate, launches=0)
        x, gate = x.detach(), gate.detach()
        with torch.no_grad():
            for edit in (
                lambda it: setattr(it.act.weight, "data", torch.ones(1) * 3),
                lambda it: it.register_forward_hook(lambda layer, inputs, y: -y),
                lambda _: mock.patch.dict(globals(), shifted=torch.neg),
                lambda _: mock.patch.dict(shifted.__kwdefaults__, by=2),
            ):
                settle()
                with edit(fast) or nullcontext(), edit(plain) or nullcontext():
                    self.assert_like(fast, plain, x, gate)
                    self.assertNotIn("direct", self.launches)
            settle()
            for inputs in ((x, x), (x.mT, gate), (x, torch.randn(17)[1:].view(4, 4)), (x[:2], gate[:2])):
                torch.testing.assert_close(fast(*inputs), plain(*inputs))

    def test_real_kernels(self):
        x = torch.randn(5, 4)
        fast, plain = self.on_emulator(Block(), x)
        # `tune` has made the lock that is taken to time the kernels.
        with open(f"/tmp/tunefork-gpu-{EMULATOR_UUID.hex}.lock") as lock, tuning.turn_on(x.device):
            self.assertRaises(BlockingIOError, fcntl.flock, lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with torch.no_grad():
            # The later calls are replayed as CUDA graphs.
            for _ in range(3):
                self.assert_like(fast, plain, torch.randn(5, 4), launches=1)
        self.assertRegex(
            tunefork.explain(fast), r"tunefork  \d operators \(.*linear.*\) at test_optimizing.py:\d+: 100 µs"
        )
        with torch.no_grad():
            self.check_shortcut_with_gradients(fast, plain, x)
            self.check_shortcut(fast, plain, x)
        weight = weakref.ref(fast.linear.weight)
        del fast
        gc.collect()
        self.assertIsNone(weight())

    def check_shortcut(self, fast, plain, x):
        def settle():
            fast._tunefork.calls_without_shortcut = 0
            torch.testing.assert_close(fast(fast.unused), plain(plain.unused), atol=1e-3, rtol=0)
            with mock.patch.object(fast._tunefork, "_entry", None):
                self.assert_like(fast, plain, x, launches=1)

        for launches, edit in (
            (1, lambda it: setattr(it.linear.weight, "data", it.linear.weight.flip(0))),
            (1, lambda it: setattr(it.norm, "running_mean", torch.ones(6))),
            (0, lambda it: mock.patch.object(it.norm, "eps", 1.0)),
            (0, lambda it: mock.patch.object(it.config, "gain", 3)),
            (0, lambda _: mock.patch.object(Config, "gain", 4)),
            (0, lambda _: mock.patch.dict(globals(), SCALES=[2])),
            (1, lambda it: it.register_forward_hook(lambda layer, inputs, y: -y)),
            (0, lambda it: it.linear.register_forward_hook(lambda layer, inputs, y: -y)),
        ):
            settle()
            # Only the argument is passed to the launcher.
            self.assertEqual(self.launches, [1])
            with edit(fast) or nullcontext(), edit(plain) or nullcontext():
                self.assert_like(fast, plain, x, launches=launches)
        settle()
        self.assert_like(fast, plain, torch.randn(7, 4), launches=0)

    @torch.enable_grad()
    def check_shortcut_with_gradients(self, fast, plain, x):
        def gradients(model):
            model.zero_grad()
            torch.autograd.backward([model(x).square().sum(), model(-x).square().sum()])
            return [it.grad for it in model.parameters()], model.state_dict()

        for is_frozen in (True, False):
            for model in (fast, plain):
                model.norm.weight.requires_grad_(not is_frozen)
                for _ in range(3):
                    fast._tunefork.calls_without_shortcut = 0
                    model(x)
        self.launches.clear()
        torch.testing.assert_close(gradients(fast), gradients(plain), atol=1e-2, rtol=1e-2)
        self.assertEqual(self.launches, [1, 1])

    def test_leaves_out_arguments_that_are_only_fetched(self):
        fetched = ", ".join(f"it.rows[{i}].real.real" for i in range(20))
        scope = {"graph": lambda *given: given}
        exec(f"def call(it): return graph(abs(it.rows[1]), (own := it.rows)[2], own[3], {fetched})", scope)
        scope["call"].__code__, omitted = without_arguments(scope["call"].__code__, "graph", 23, {0, 1, *range(4, 22)})
        # A call is no mere fetch, and what is kept needs the variable that the second sets.
        self.assertEqual(omitted, {*range(4, 22)})
        self.assertEqual(scope["call"](mock.Mock(rows=range(20))), (1, 2, 3, 0, 19))

    def test_follows_the_model(self):
        self.use_evaluator()
        model, x = Block(), torch.randn(5, 4)
        states = torch.get_rng_state().tolist(), random.getstate()
        fast, plain = self.optimized(model, x)
        self.assertEqual((torch.get_rng_state().tolist(), random.getstate()), states)
        self.assertTrue(torch.backends.mha.get_fastpath_enabled())
        self.assertIs(type(model), Block)
        with torch.no_grad():
            # One graph is entered directly, and its guards still count.
            with mock.patch.object(fast._tunefork, "compiled", None):
                self.assert_like(fast, plain, x, launches=1)
            with mock.patch.object(fast.norm, "eps", 1.0), mock.patch.object(plain.norm, "eps", 1.0):
                self.assert_like(fast, plain, x, launches=0)
            other = Block().state_dict()
            for it in (model, plain):
                it.load_state_dict(other)
                it.linear.weight.data = it.linear.weight * 2
                it.linear.bias = nn.Parameter(torch.ones(6))
            self.assert_like(fast, plain, x, launches=1)
            self.assert_like(fast, plain, torch.randn(7, 4), launches=0)
            self.assert_like(fast, plain, torch.randn(4, 5).mT, launches=0)
            self.assertIs(type(pickle.loads(pickle.dumps(fast))), Block)
            with mock.patch.object(Evaluated, "_execute", side_effect=torch.OutOfMemoryError("it is full")):
                self.assert_like(fast, plain, x, launches=0)
            self.assertIn("PyTorch took some calls: it is full", tunefork.explain(fast))
            hooks = [it.linear.register_forward_hook(lambda layer, inputs, y: -y) for it in (fast, plain)]
            self.assert_like(fast, plain, x, launches=0)
            for hook in hooks:
                hook.remove()
            self.assert_like(fast.eval(), plain.eval(), x, launches=0)
            self.assert_like(fast, plain, x, launches=0)
            # Without kernels, entering the graph would only cost time.
            with mock.patch.object(fast._tunefork, "compiled", None):
                self.assert_like(fast, plain, x)
            self.assertIn("no kernels were tuned for their mode", self.progress.getvalue())
            self.assert_like(fast.train(), plain.train(), x, launches=1)
        self.assertEqual(len(self.tunings), 1)

    def test_tunes_the_calls_after_the_first(self):
        self.use_evaluator()
        given = {"x": torch.randn(3, 4)}
        fast = tunefork.optimize(torch.compile(Tabled()), (given,))
        self.launches.clear()
        for _ in range(3):
            torch.testing.assert_close(fast(given), Tabled()(given))
        self.assertEqual((len(self.tunings), len(self.launches)), (1, 2))
        with mock.patch.object(fast._tunefork, "compiled", None):
            self.assertEqual(fast({"x": torch.ones(4)}).shape, (4,))

    def test_gradients_are_pytorchs(self):
        self.use_evaluator()
        x = torch.randn(5, 4)
        fast, plain = self.optimized(Block(), x)
        # The second step is PyTorch's alone, as that is faster than running forward twice.
        for launches in (1, 0):
            self.launches.clear()
            for model in (fast, plain):
                model(x).add_(1).pow(3).sum().backward()
            self.assertEqual(len(self.launches), launches)
            torch.testing.assert_close(
                *([it.grad for it in model.parameters()] for model in (fast, plain)), atol=1e-3, rtol=1e-3
            )
            torch.testing.assert_close(fast.state_dict(), plain.state_dict())

    def test_gradients_under_a_checkpoint_and_past_a_change(self):
        def function(x):
            changed = x.lgamma()
            return (changed.sum() * 2).lgamma() + changed.lgamma_().sum()

        self.use_evaluator()
        x, fast = torch.rand(4, requires_grad=True), torch.compile(function, backend=compile_graph)
        fast(x)
        self.launches.clear()
        y = torch.utils.checkpoint.checkpoint(fast, x, use_reentrant=False)
        self.assertEqual(len(self.launches), 2)
        torch.testing.assert_close(torch.autograd.grad(y, x), torch.autograd.grad(function(x), x))

    def test_leaves_the_uncovered_to_pytorch(self):
        self.use_evaluator()
        x = torch.rand(3, 4)
        fast = torch.compile(Mixed(), backend="tunefork", options={"time": "100s"})
        fast(x.clone())
        self.assert_like(fast, Mixed(), x, launches=2)
        self.assertRegex(tunefork.explain(), "neg_.*shares its memory with another")
        self.assertRegex(tunefork.explain(), r"PyTorch   lgamma at .*: aten.lgamma is not covered\n.*dropout.*random")
        # The graph before the break leaves time for the one after.
        self.assertLess(self.tunings[0][1], 50)

    def test_a_weight_changed_through_its_data(self):
        class Decaying(nn.Linear):
            def forward(self, x):
                row, x = self.weight.data[0], (x + self.bias.data).lgamma()
                row.mul_(0.5)
                return super().forward(x)

        self.use_evaluator()
        self.assert_like(*self.optimized(Decaying(4, 4), torch.randn(5, 4)), torch.randn(5, 4), launches=1)

    def test_takes_dynamic_sizes_and_floats(self):
        self.use_evaluator()
        model, x = nn.LayerNorm(4), torch.randn(5, 4)
        fast = torch.compile(model, backend=compile_graph, dynamic=True)
        fast(x)
        self.assert_like(fast, model, x, launches=1)
        model.eps = 1.0
        self.assert_like(fast, model, x)

    def test_keeps_the_faster_and_remembers(self):
        self.use_evaluator()
        model, x = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Tanh(), nn.Conv1d(2, 2, 1), nn.Tanh()), torch.randn(1, 2, 3)
        self.tuned_us = lambda: 2000 if len(self.tunings) == 1 else 100
        for _ in range(2):
            fast, plain = self.optimized(model, x)
            # The whole lost, and the two equal segments between the convolutions are one task.
            self.assertEqual([precision for precision, _ in self.tunings], ["tf32", None])
        with torch.inference_mode(), ThreadPoolExecutor(2) as pool:
            self.assert_like(fast, plain, x, launches=2)
            torch.testing.assert_close([*pool.map(torch.no_grad()(fast), [x, -x])], [plain(x), plain(-x)])
        self.assertRegex(tunefork.explain(fast), "PyTorch   conv1d.*2 times: .*take 2000 µs, where PyTorch takes 1000")

    def test_takes_the_fast_path_of_transformers(self):
        self.use_evaluator()
        layers = (
            nn.TransformerEncoderLayer(4, 2, 6, 0, *it) for it in (["relu", 0.1, True], ["gelu", 0.2, True, True])
        )
        x = torch.randn(2, 3, 4)
        fast, plain = self.optimized(nn.Sequential(*layers).eval(), x)
        with torch.no_grad():
            self.assert_like(fast, plain, x, launches=1)
        self.assert_like(fast, plain, x, launches=1)
        self.assertIn("tunefork  2 operators (_transformer_encoder_layer_fwd)", tunefork.explain(fast))

    def test_takes_masks_and_spectra(self):
        def function(x, mask):
            return torch.fft.rfft(x).mT.mul(2j).where(mask.mT, 0), x[:, :3].isnan() | mask

        self.use_evaluator()
        fast, inputs = torch.compile(function, backend=compile_graph), (torch.randn(2, 4), torch.randn(2, 3) > 0)
        torch.testing.assert_close(fast(*inputs), function(*inputs))
        self.assertRegex(tunefork.explain(), r"PyTorch   fft_rfft.*\n  tunefork  \d operators")

    def test_takes_what_is_round_a_vmap(self):
        def function(x):
            return torch.vmap(torch.vmap(torch.dot, (0, None)), (None, 0))(x.exp(), x).sin()

        self.use_evaluator()
        fast, x = torch.compile(function, backend=compile_graph), torch.randn(3, 4)
        fast(x)
        self.launches.clear()
        torch.testing.assert_close(fast(x), function(x))
        self.assertEqual(len(self.launches), 2)

    def test_no_product_is_rougher_than_pytorch_allows(self):
        self.use_evaluator()
        x = torch.randn(1, 2, 3)
        self.optimized(nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(3, 3)), x)
        self.assertIn("fp32_products = true", next(self.folder.glob("cache/*/*/segment.lua")).read_text())
        with torch.backends.cudnn.flags(allow_tf32=False):
            self.optimized(nn.Conv1d(2, 2, 1), x)
        for function in (lambda a: (a @ a.mT).bfloat16(), lambda a: (a @ a.mT).bfloat16() @ a.bfloat16()):
            torch.compile(function, backend=compile_graph)(x)
        # An outer product has no operands to round.
        torch.compile(lambda a: (a[..., :1] @ a[:, :1]).bfloat16() @ a.mT.bfloat16(), backend=compile_graph)(x)
        self.assertEqual([precision for precision, _ in self.tunings], ["tf32", "fp32", "fp32", "fp32", "bf16"])

    def test_follows_autocast(self):
        self.use_evaluator()
        x = torch.randn(5, 4)
        with torch.autocast("cpu"):
            fast, plain = self.optimized(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), x)
            self.launches.clear()
            outputs = fast(x), plain(x)
        self.assertEqual((self.tunings[0][0], len(self.launches)), ("bf16", 1))
        torch.testing.assert_close(*outputs, atol=0.01, rtol=0)
        gradients = (torch.autograd.grad(y.sum(), it[0].weight) for y, it in zip(outputs, (fast, plain), strict=True))
        torch.testing.assert_close(*gradients)
        self.assert_like(fast, plain, x, launches=0)

    def test_takes_attention_under_a_choice_of_kernels(self):
        def attend(x):
            with sdpa_kernel(SDPBackend.MATH):
                return nn.functional.scaled_dot_product_attention(x, x, x)

        self.use_evaluator()
        x, fast = torch.randn(1, 2, 3, 4), torch.compile(attend, backend=compile_graph)
        fast(x)
        self.launches.clear()
        torch.testing.assert_close(fast(x), attend(x))
        self.assertEqual(self.launches, [1])
        # The choice holds for a call that PyTorch takes.
        with mock.patch.object(Evaluated, "_execute", side_effect=torch.OutOfMemoryError), sdpa_kernel([]):
            torch.testing.assert_close(fast(x), attend(x))

    def test_takes_a_recurrent_layer(self):
        self.use_evaluator()
        x = torch.randn(3, 2, 4)
        fast, plain = self.optimized(Tagger(), x)
        with torch.no_grad():
            self.assert_like(fast, plain, x, launches=2)
        self.assertEqual([precision for precision, _ in self.tunings], ["tf32", "fp32"])

    def test_takes_an_exported_program(self):
        self.use_evaluator()
        model, x = Block().eval(), torch.randn(5, 4)
        fast = tunefork.optimize(torch.export.export(model, (x,)).module(), x)
        with torch.no_grad():
            self.assert_like(fast, model, x, launches=1)
        # Its statistics are all 0 and 1, with which a kernel could ignore them.
        self.assertNotIn("constant", next(self.folder.glob("cache/*/*/segment.lua")).read_text())

    def test_takes_a_model_of_no_module_with_a_large_weight(self):
        self.use_evaluator()
        path = self.write_model("return torch.tanh(self.fc(x))", constructor="self.fc = nn.Linear(1024, 512)")
        x = torch.randn(1, 1024)
        fast, plain = self.optimized(runpy.run_path(path)["Model"](), x)
        self.assert_like(fast, plain, x, launches=1)
        script = next(self.folder.glob("cache/*/*/segment.lua")).read_text()
        self.assertIn("512, 1024):from(uniform(-0.031, 0.031)):weight()", script)

    def test_refuses_wrong_kernels(self):
        self.use_evaluator()
        with mock.patch.object(Evaluated, "_execute", lambda *_: [torch.ones(4)]):
            fast, plain = self.optimized(nn.Tanh(), torch.randn(4))
        self.assert_like(fast, plain, torch.randn(4), launches=0)
        self.assertIn("differs from PyTorch's", tunefork.explain(fast))

    def test_goes_on_after_running_out_of_time(self):
        self.use_evaluator()
        model, x = nn.Tanh(), torch.randn(4)
        with mock.patch.object(tuning, "tune", side_effect=tuning.OutOfTimeError("the time ran out")):
            self.assertIs(type(tunefork.optimize(model, x)).forward, nn.Tanh.forward)
        with mock.patch.multiple(self, tuned_us=lambda: 2000, has_ended=False):
            self.assertIn("cut short", tunefork.explain(tunefork.optimize(model, x)))
        self.assert_like(tunefork.optimize(model, x), model, x, launches=1)

    def test_survives_a_failing_tuner(self):
        model, x = nn.Tanh(), torch.randn(4)
        workers = {"TUNEFORK_GPU_WORKER": str(BUILD / "tests/fake_gpu_worker"), "FAKE_GPUS": ""}
        with mock.patch.dict(os.environ, workers):
            fast, plain = self.optimized(model, x)
        self.assert_like(fast, plain, x, launches=0)
        self.assertRegex(tunefork.explain(fast), "tuning failed: .*GPU")

        # It is tried again, and Ctrl-C ends the tuner.
        mark, script = self.folder / "pid", self.folder / "tune"
        script.write_text(f"#!/bin/sh\necho $$ > {mark}.new; mv {mark}.new {mark}; exec sleep 600\n")
        script.chmod(0o700)

        def interrupt():
            while not mark.exists():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        threading.Thread(target=interrupt, daemon=True).start()
        with mock.patch.object(program, "path", lambda: str(script)), self.assertRaises(KeyboardInterrupt):
            tunefork.optimize(model, x)
        self.assertRaises(ProcessLookupError, os.kill, int(mark.read_text()), 0)
        self.assertTrue(torch.is_grad_enabled())

    def test_refuses_bad_arguments(self):
        for options in ({"time": "soon"}, {"time": -1}, {"precision": "fp8"}):
            with self.assertRaisesRegex(ValueError, f"{next(iter(options))} must be"):
                tunefork.optimize(Block(), torch.randn(5, 4), **options)
        with self.assertRaisesRegex(RuntimeError, "shapes cannot be multiplied"):
            tunefork.optimize(Block(), torch.randn(5, 3))
        model = Block()
        model.lock = threading.Lock()
        with self.assertWarnsRegex(UserWarning, "cannot be copied"):
            self.assertEqual(tunefork.optimize(model, torch.randn(5, 4))(torch.randn(5, 4)).shape, (5, 6))
