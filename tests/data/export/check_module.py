"""Usage: check_module.py MOCK_LIBCUDA FOLDER. Tests the modules that are exported to FOLDER, with CPU
tensors standing in for a GPU's. The C launcher FOLDER/drive says what the driver should be asked."""

import contextlib
import copy
import ctypes
import functools
import subprocess
import sys
import unittest
import warnings
import weakref
from unittest import mock

import torch
from mocked import FOLDER, counter, driver_calls, failing, load

append, densenet201, gemm_gelu, lenet5, packed, probe, transfers = map(
    load, ("append", "densenet201", "gemm_gelu", "lenet5", "packed", "probe", "transfers")
)
# The mock driver numbers its events, and this module's are to have those of the C launcher.
CPU = torch.device("cpu")
probe._launcher(CPU, (1000, 1), "fp32")


def queued(module, launcher, stream, workspace, addresses):
    with mock.patch.object(module, "_current_stream", lambda _: stream):
        return driver_calls(lambda: launcher.queue(module._WHOLE, workspace, 0, addresses))


class Launcher(unittest.TestCase):
    def test_asks_the_driver_what_the_c_launcher_asks(self):
        for n, scale, streams in ((1000, 1, [1]), (7, 2, [2, 3]), (20000, 3, [100, 101])):
            command = [f"{FOLDER}/drive", *map(str, (n, scale, 0, *streams))]
            _, *wanted, _ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
            launcher = probe._launcher(CPU, (n, scale), "fp32")
            calls = [
                it for stream in streams for it in queued(probe, launcher, stream, 0x1000000, [0xA00, 0xB00, 0xD00])
            ]
            self.assertEqual(calls, wanted)

    def test_refuses_what_no_variant_is_valid_for(self):
        for n in (0, 11, 58114, 1 << 62):
            with self.assertRaisesRegex(probe.UnsupportedError, f"no variant for n={n},"):
                probe._launcher(CPU, (n, 1), "fp32")

    def test_refuses_tensors_that_do_not_match_the_shape(self):
        for x in (torch.ones(9), torch.ones(8, dtype=torch.float64)):
            with self.assertRaisesRegex(probe.UnsupportedError, r"x must be torch.float32 \[8\]"):
                probe.run({"x": x, "table": torch.ones(4)}, {"n": 8, "scale": 1})

    def test_copies_what_is_less_aligned_than_the_validated_buffers(self):
        room = torch.ones(256)
        start = -room.data_ptr() % 256 // 4
        for offset, is_copied in ((0, False), (1, True), (32, True)):
            x = room[start + offset :][:8]
            with mock.patch.object(probe._Launcher, "queue") as launch:
                probe.run({"x": x, "table": torch.ones(4)}, {"n": 8, "scale": 1})
            self.assertEqual(x.data_ptr() not in launch.call_args.args[-1], is_copied)

    def test_refuses_a_meta_tensor_among_real_ones(self):
        for meta in probe.INPUTS:
            tensors = {"x": torch.ones(8), "table": torch.ones(4)}
            with self.assertRaises(probe.UnsupportedError):
                probe.run(tensors | {meta: tensors[meta].to("meta")}, {"n": 8, "scale": 1})


class Graphs(unittest.TestCase):
    """DenseNet's plan. The mock prints a graph's steps at its launch, so every call must look like a first one."""

    def setUp(self):
        self.launcher = self.new_launcher()

    def new_launcher(self):
        return densenet201._Launcher(CPU, [{"batch": 10, "classes": 10}[it] for it in densenet201.DIMENSIONS], "tf32")

    def work(self, model, batch, stream=1):
        """The steps that were queued one by one, the graphs recorded and the nodes updated, with one model's weights
        and one batch's input and output."""
        names = densenet201.INPUTS + densenet201._CREATED
        is_moving = [name == "x" or name in densenet201.OUTPUTS for name in names]
        call = stream, 1 << 44, [i + 1 << 24 | (batch << 48 if it else model << 40) for i, it in enumerate(is_moving)]
        wanted, counters = (
            queued(densenet201, self.new_launcher(), *call),
            ("queued_calls", "recordings", "updated_nodes"),
        )
        self.steps, before = len(wanted), [counter(it).value for it in counters]
        self.assertEqual(queued(densenet201, self.launcher, *call), wanted)
        return [counter(it).value - count for it, count in zip(counters, before, strict=True)]

    def test_updates_only_what_has_moved(self):
        self.assertEqual(self.work(1, 0), [self.steps, 0, 0])
        self.assertEqual([self.work(model, 0) for model in (1, 2, 1, 2)], [[0, 1, 0]] * 2 + [[0, 0, 0]] * 2)
        for batch in (1, 2):
            for model in (1, 2):
                self.assertIn(self.work(model, batch), [[0, 0, count] for count in range(2, 5)])

    def test_has_a_graph_for_each_stream_and_none_for_a_capture(self):
        work = [self.work(1, 1, stream) for stream in (1, 1, 2, 100, 2)]
        self.assertEqual(work[2:], [[0, 1, 0], [self.steps, 0, 0], [0, 0, 0]])

    def test_keeps_few_graphs_and_frees_them(self):
        before = counter("live_objects").value
        for model in range(12):
            self.work(model, 0)
        self.assertEqual(counter("live_objects").value - before, 8)
        del self.launcher
        self.assertEqual(counter("live_objects").value, before)

    def test_updates_fills_and_copies(self):
        launcher, counts = transfers._Launcher(CPU, (), "fp64"), []
        for workspace, x, wide in ((1, 2, 3), (1, 2, 3), (4, 5, 3), (4, 5, 6)):
            call, before = (1, workspace << 20, [x << 20, wide << 20, 7 << 20]), counter("updated_nodes").value
            wanted = queued(transfers, transfers._Launcher(CPU, (), "fp64"), *call)
            self.assertEqual(queued(transfers, launcher, *call), wanted)
            counts.append(counter("updated_nodes").value - before)
        self.assertEqual(counts, [0, 0, 5, 0])

    def test_does_without_a_graph_that_cannot_be_updated(self):
        self.work(1, 0), self.work(1, 0)
        with failing("update"):
            self.assertEqual(self.work(1, 1), [self.steps, 0, 0])
        self.assertEqual(self.work(1, 0), [self.steps, 0, 0])


class InPlace(unittest.TestCase):
    """The launch is played here: it copies the row into the store's first, and notes the addresses."""

    def setUp(self):
        def launch(*request):
            self.row_address, self.store_address, _ = request[-1]
            ctypes.memmove(self.store_address, self.row_address, 256)

        self.enterContext(mock.patch.object(append, "_ALIGNMENT_BYTES", 4))
        self.queue = append._Launcher.queue
        self.enterContext(mock.patch.object(append._Launcher, "queue", launch))
        self.row, self.store = torch.ones(64), torch.zeros(1024, 64)

    def call(self, row, store):
        return append.run({"row": row, "store": store}, {"slots": 1024})

    def test_writes_the_callers_own_memory(self):
        for call in (self.call, torch.compile(self.call, fullgraph=True, backend="aot_eager")):
            version = self.store.zero_()._version
            outputs = call(self.row, self.store)
            self.assertIs(outputs["store"], self.store)
            self.assertEqual((self.store.sum(), outputs["count"].shape), (64, (1,)))
            self.assertGreater(self.store._version, version)
        self.call(self.row, self.store)
        self.assertEqual(self.store_address, self.store.data_ptr())

    def test_writes_a_strided_tensor_through_a_copy(self):
        whole = torch.zeros(1024, 128)
        self.call(self.row, whole[:, ::2])
        self.assertEqual((whole[0, ::2].sum(), whole.sum()), (64, 64))

    def test_copies_an_input_that_lies_in_it(self):
        self.store[5] = 2
        self.call(self.store[5], self.store)
        self.assertNotEqual(self.row_address, self.store[5].data_ptr())
        self.assertEqual(self.store[0].sum(), 128)

    def test_leaves_a_tensor_that_needs_gradients(self):
        with self.assertRaisesRegex(append.UnsupportedError, "needs gradients"):
            self.call(self.row, self.store.requires_grad_())
        self.assertEqual(self.store.sum(), 0)

    def test_a_refused_launch_is_no_reason_to_fall_back(self):
        real = mock.patch.object(append._Launcher, "queue", self.queue)
        with real, failing("launch"), self.assertRaisesRegex(RuntimeError, "partly written") as caught:
            self.call(self.row, self.store)
        self.assertNotIsInstance(caught.exception, append.UnsupportedError)


def kernels_of(action):
    return [line.split()[1].partition("<")[0] for line in driver_calls(action)]


class Prepared(unittest.TestCase):
    def setUp(self):
        self.weight = torch.ones(32)
        self.prepared = None
        self.assertEqual(kernels_of(self.prepare), ["pack"])

    def prepare(self):
        self.prepared = packed.prepare({"weight": self.weight}, {"m": 3, "n": 32})

    def call(self, prepared, m=3, n=32):
        return packed.run({"x": torch.ones(m, n), "weight": torch.ones(n)}, {"m": m, "n": n}, "fp32", prepared)

    def test_is_made_in_each_call_unless_it_is_given(self):
        for call in (self.call, torch.compile(self.call, fullgraph=True, backend="aot_eager")):
            self.assertEqual(kernels_of(lambda: call(None)), ["pack", "apply"])  # noqa: B023
            (line,) = driver_calls(lambda: call(self.prepared, m=5))  # noqa: B023
            self.assertRegex(line, f"apply<<<5,.* {self.prepared.data_ptr():x}$")

    def test_a_model_with_constant_weights_prepares_them_when_they_change(self):
        plain, model, x = packed.ModelNew(32), packed.ModelNew(32, constant_weights=True), torch.ones(3, 32)
        for edit in (
            lambda: None,
            lambda: model.load_state_dict(plain.state_dict()),
            lambda: setattr(model.weight, "data", torch.ones(32)),
            lambda: setattr(model, "weight", torch.nn.Parameter(torch.ones(32))),
        ):
            edit()
            self.assertEqual(kernels_of(lambda: (model(x), model(x[:2]))), ["pack", "apply", "apply"])
        self.assertEqual(kernels_of(lambda: (plain(x), plain(x))), ["pack", "apply"] * 2)

    def test_serves_only_what_prepares_the_same(self):
        for prepared, n in ((self.prepared, 48), (self.prepared.clone(), 32)):
            with self.assertRaisesRegex(packed.UnsupportedError, "not what `prepare` returns"):
                self.call(prepared, n=n)


class ModelNew(unittest.TestCase):
    def setUp(self):
        gemm_gelu._warned.clear()
        self.model, self.x = gemm_gelu.ModelNew(1024, 512).eval(), torch.randn(128, 1024)

    def assert_falls_back(self, x, cause):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.assertEqual(driver_calls(lambda: self.model(x)), [])
            self.assertTrue(torch.equal(self.model(x), gemm_gelu.Model.forward(self.model, x)))
        self.assertEqual([cause in str(warning.message) for warning in caught], [True])

    def test_falls_back_with_one_warning(self):
        with torch.no_grad():
            self.assert_falls_back(self.x[:0], "no variant")
            self.model.double()
            self.assert_falls_back(self.x.double(), "float32")
            self.model = gemm_gelu.ModelNew(8, 8).eval()
            self.assert_falls_back(torch.randn(2, 3, 8), "such inputs")

    def test_compiles_to_one_graph_that_launches_the_kernels(self):
        compiled = torch.compile(self.model, fullgraph=True, backend="aot_eager")
        with torch.no_grad(), mock.patch("warnings.warn") as warn:
            for rows in (128, 77, 5):
                x = self.x[:rows]
                self.assertRegex(driver_calls(lambda: self.assertEqual(compiled(x).shape, x.shape))[-1], f"<<<{rows},")  # noqa: B023
        self.assertNotIn("ModelNew", str(warn.call_args_list))

    def test_takes_its_input_by_keyword(self):
        with torch.no_grad():
            self.assertIn("<<<", driver_calls(lambda: self.model(x=self.x))[-1])

    def test_takes_either_name_of_the_layer(self):
        state = {name.replace("linear", "gemm"): value + 1 for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(state)
        self.assertTrue(torch.equal(self.model.linear.bias, state["gemm.bias"]))


class Shortcut(unittest.TestCase):
    """Calls like earlier ones, which go round ModelNew's Python."""

    def setUp(self):
        self.enterContext(mock.patch.object(gemm_gelu, "_ALIGNMENT_BYTES", 16))
        self.stream = 1
        self.enterContext(mock.patch.object(gemm_gelu, "_current_stream", lambda _: self.stream))
        self.long_way = self.enterContext(mock.patch.object(gemm_gelu, "_run_eagerly", wraps=gemm_gelu._run_eagerly))
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.x = torch.randn(128, 1024)

    def settled(self):
        model = gemm_gelu.ModelNew(1024, 512)
        driver_calls(lambda: [model(self.x) for _ in range(2)])
        self.long_way.reset_mock()
        self.assertIn("<<<", driver_calls(lambda: model(self.x))[-1])
        self.long_way.assert_not_called()
        return model

    def test_asks_the_driver_what_the_long_way_asks(self):
        for mode in (torch.no_grad, torch.enable_grad):
            with mode(), mock.patch.object(gemm_gelu, "_empty_here", functools.cache(gemm_gelu._empty_here)):
                model, self.stream = self.settled(), self.stream + 1
                for x in (self.x + 1, self.x[:5]):
                    wanted = kernels_of(lambda: model.forward(x))  # noqa: B023
                    calls = driver_calls(lambda: model(x))  # noqa: B023
                    self.assertEqual(calls, driver_calls(lambda: model.forward(x)))  # noqa: B023
                    self.assertEqual([it.partition(":")[0] for it in calls], [str(self.stream)] * len(wanted))
                    self.assertIn(f" {x.data_ptr():x}", "".join(calls))

    def test_declines_whatever_differs(self):
        hooks = torch.nn.modules.module
        for change in (
            lambda it: setattr(it.subtract, "data", torch.ones(512)),
            lambda it: it.register_forward_hook(lambda *_: None),
            lambda it: setattr(it, "forward", it.forward),
            lambda _: hooks.register_module_forward_pre_hook(lambda *_: None),
            lambda _: torch.autocast("cpu"),
            lambda _: torch.autograd.forward_ad.dual_level(),
            lambda _: torch.overrides.BaseTorchFunctionMode(),
            lambda _: torch.utils._python_dispatch.BaseTorchDispatchMode(),
            lambda _: mock.patch.object(self, "x", torch.ones(1024, 128).mT),
            lambda _: mock.patch.object(self, "x", torch.ones(128 * 1024 + 1)[1:].view(128, 1024)),
            lambda _: failing("launch"),
        ):
            with torch.no_grad():
                model = self.settled()
                with change(model) or contextlib.nullcontext():
                    driver_calls(lambda: model(self.x))  # noqa: B023
            self.long_way.assert_called_once()

    def test_gives_pytorchs_gradients(self):
        """Those of a sum do not depend on the result, which the mock leaves unwritten."""
        self.x.requires_grad_()
        model, results = self.settled(), []
        for _ in range(2):
            driver_calls(lambda: results.append(model(self.x) + model(self.x)))
            outputs = results.pop(), 2 * gemm_gelu.Model.forward(model, self.x)
            torch.testing.assert_close(
                *(torch.autograd.grad(it.sum(), (self.x, model.linear.weight)) for it in outputs)
            )
            model.subtract.detach().add_(1)
        # For the first call after the backward pass.
        self.long_way.assert_called_once()

    def test_holds_nothing(self):
        model = self.settled()
        weight, count = weakref.ref(model.subtract), sys.getrefcount(self.x)
        driver_calls(lambda: [model(self.x) for _ in range(3)])  # noqa: F821
        self.assertEqual(sys.getrefcount(self.x), count)
        self.long_way.reset_mock()
        del model
        self.assertIsNone(weight())

    def test_an_unknown_layout_is_only_slower(self):
        library, find = gemm_gelu._library(), gemm_gelu._changed_offset_bytes
        for guess in (lambda _, edit: find(8, edit), lambda *it: find(*it) + 8):
            with mock.patch.dict(vars(library)), mock.patch.object(gemm_gelu, "_changed_offset_bytes", guess):
                vars(library).pop("watcher", None)
                model = gemm_gelu.ModelNew(1024, 512)
                for _ in range(3):
                    model.subtract.data = torch.ones(512)
                    self.assertIn(f" {model.subtract.data_ptr():x}", "".join(driver_calls(lambda: model(self.x))))  # noqa: B023
                self.assertIsNone(library.watcher)


class Networks(unittest.TestCase):
    def test_take_the_original_arguments_and_launch(self):
        for module, arguments, x in (
            (lenet5, {"num_classes": 10}, torch.randn(1, 1, 32, 32)),
            (densenet201, {"growth_rate": 32, "num_classes": 10}, torch.randn(10, 3, 224, 224)),
        ):
            model = module.ModelNew(**arguments, precision="tf32").eval()
            model.load_state_dict(module.Model(*arguments.values()).state_dict())
            self.assertCountEqual(model.bind_weights() | model.bind(x)[0], module.INPUTS)
            with torch.no_grad():
                self.assertIn("<<<", driver_calls(lambda: model(x))[-1])  # noqa: B023

    def test_densenet_falls_back_in_training_and_for_another_growth_rate(self):
        x = torch.randn(1, 3, 224, 224)
        with self.assertWarnsRegex(UserWarning, "training"):
            self.assertTrue(densenet201.ModelNew(32, 10)(x).requires_grad)
        with torch.no_grad(), self.assertWarnsRegex(UserWarning, "settings"):
            self.assertEqual(densenet201.ModelNew(2, 7).eval()(x).shape, (1, 7))


class ModelEdits(unittest.TestCase):
    """What is done to a model between two calls."""

    def setUp(self):
        self.addCleanup(torch.set_grad_enabled, torch.is_grad_enabled())
        torch.set_grad_enabled(False)
        self.model, self.x = densenet201.ModelNew(32, 10, precision="tf32").eval(), torch.randn(10, 3, 224, 224)

    def assert_launches_on_its_weights(self, model):
        """The driver is asked what `run` asks of it, but for the output and the workspace, which are kept in place."""
        state = model.state_dict() | {"x": self.x}
        with mock.patch.multiple(densenet201, _ALIGNMENT_BYTES=4, _empty_here=self.empty):
            wanted = driver_calls(lambda: densenet201.run(state, {"batch": 10, "classes": 10}, "tf32"))
            for _ in range(2):
                self.assertEqual(driver_calls(lambda: model(self.x)), wanted)

    def test_new_weights_reach_the_kernels(self):
        model, layers = self.model, self.model.dense_blocks[0].layers
        self.empty, norm = functools.cache(densenet201._empty_here), model.final_bn
        for edit in (
            lambda: None,
            lambda: model.load_state_dict(densenet201.Model(32, 10).state_dict(), assign=True),
            lambda: model.features.double().float(),
            lambda: setattr(norm.weight, "data", torch.ones(2, 1920)[0]),
            lambda: norm.weight.as_strided_((1920,), (1,), 1920),
            lambda: torch.utils.swap_tensors(norm.bias, torch.nn.Parameter(torch.ones(1920))),
            lambda: norm.running_mean.untyped_storage().resize_(1 << 20),
            lambda: setattr(norm, "running_var", torch.ones(1920)),
            lambda: setattr(layers[1][2], "weight", torch.nn.Parameter(layers[1][2].weight + 1)),
            lambda: setattr(model, "classifier", torch.nn.Linear(1920, 10).eval()),
            lambda: setattr(norm, "__dict__", vars(copy.deepcopy(norm))),
            lambda: setattr(layers[0], "0", model.features[1]),
        ):
            edit()
            self.assert_launches_on_its_weights(model)
        self.assert_launches_on_its_weights(copy.deepcopy(model))

    def test_is_checked_once_while_only_others_change(self):
        other = lenet5.ModelNew(10, precision="tf32")
        driver_calls(lambda: (self.model(self.x), other(torch.ones(1, 1, 32, 32))))
        snapshot = self.model._tuned_snapshot
        other.eval()
        self.model.load_state_dict(self.model.state_dict())
        driver_calls(lambda: self.model(self.x))
        self.assertIs(self.model._tuned_snapshot, snapshot)

    def test_other_layers_fall_back(self):
        for cause, edit in (
            ("another kind", lambda it: setattr(it.features, "2", torch.nn.GELU())),
            ("another kind", lambda it: setattr(it, "classifier", torch.nn.Identity())),
            ("added", lambda it: it.features.append(torch.nn.Tanh())),
            ("bias was", lambda it: setattr(it.features, "0", torch.nn.Conv2d(3, 64, 7, 2, 3))),
            ("stride", lambda it: setattr(it.features[3], "stride", 3)),
            ("eps", lambda it: setattr(it.final_bn, "eps", 0.1)),
            ("classifier.bias", lambda it: setattr(it.classifier, "bias", None)),
            ("hook", lambda it: it.final_bn.register_forward_hook(lambda *_: None)),
            ("hook", lambda it: it.final_bn.register_forward_pre_hook(lambda *_: None)),
        ):
            model = copy.deepcopy(self.model)
            driver_calls(lambda: model(self.x))  # noqa: B023
            edit(model)
            densenet201._warned.clear()
            with mock.patch.object(densenet201.Model, "forward") as forward, self.assertWarnsRegex(UserWarning, cause):
                self.assertIs(model.eval()(self.x), forward.return_value)

    def test_a_compiled_model_notices_them(self):
        model, x = lenet5.ModelNew(10, precision="tf32").eval(), torch.randn(1, 1, 32, 32)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        self.assertIn("<<<", driver_calls(lambda: compiled(x))[-1])
        model.conv1.padding = (1, 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.assertTrue(torch.equal(compiled(x), lenet5.Model.forward(model, x)))


unittest.main(argv=sys.argv[:1])
