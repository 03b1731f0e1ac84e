"""Usage: check_module.py MOCK_LIBCUDA FOLDER. Tests the modules that are exported to FOLDER, with CPU
tensors standing in for a GPU's. The C launcher FOLDER/drive says what the driver should be asked."""

import ctypes
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from unittest import mock

import torch

MOCK, FOLDER = sys.argv[1:]
sys.path.insert(0, FOLDER)
import densenet201  # noqa: E402
import gemm_gelu  # noqa: E402
import lenet5  # noqa: E402
import probe  # noqa: E402

for module in (probe, gemm_gelu, lenet5, densenet201):
    module._driver = lambda: ctypes.CDLL(MOCK)
    module._place = lambda _: (0, 1)
    module._DEVICE_TYPE = "cpu"


def driver_calls(action):
    with tempfile.TemporaryFile("w+") as log:
        saved = os.dup(1)
        os.dup2(log.fileno(), 1)
        try:
            action()
        finally:
            os.dup2(saved, 1)
        log.seek(0)
        return log.read().splitlines()


class Launcher(unittest.TestCase):
    def test_asks_the_driver_what_the_c_launcher_asks(self):
        for n, scale, streams in ((1000, 1, [1]), (7, 2, [2, 3]), (20000, 3, [100, 101])):
            command = [f"{FOLDER}/drive", *map(str, (n, scale, 0, *streams))]
            _, *wanted, _ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
            launcher = probe._launcher(0, (n, scale), "fp32")
            bases, calls = [0, 0x1000000, 0xA00, 0xB00, 0xD00], []
            for stream in streams:
                calls += driver_calls(lambda: launcher.launch(bases, stream))  # noqa: B023
            self.assertEqual(calls, wanted)

    def test_refuses_what_no_variant_is_valid_for(self):
        for n in (0, 11, 58114, 1 << 62):
            with self.assertRaisesRegex(probe.UnsupportedError, f"no variant for n={n},"):
                probe._launcher(0, (n, 1), "fp32")

    def test_refuses_tensors_that_do_not_match_the_shape(self):
        for x in (torch.ones(9), torch.ones(8, dtype=torch.float64)):
            with self.assertRaisesRegex(probe.UnsupportedError, r"x must be torch.float32 \[8\]"):
                probe.run({"x": x, "table": torch.ones(4)}, {"n": 8, "scale": 1})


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
        self.assert_falls_back(self.x, "gradients")
        with torch.no_grad():
            self.assert_falls_back(self.x[:0], "no variant")
            self.model.double()
            self.assert_falls_back(self.x.double(), "float32")
            self.model.float().train()
            self.assert_falls_back(self.x, "training")
            self.model = gemm_gelu.ModelNew(8, 8).eval()
            self.assert_falls_back(torch.randn(2, 3, 8), "such inputs")

    def test_compiles_to_one_graph_that_launches_the_kernels(self):
        compiled = torch.compile(self.model, fullgraph=True, backend="aot_eager")
        with torch.no_grad(), mock.patch("warnings.warn") as warn:
            for rows in (128, 77, 5):
                x = self.x[:rows]
                self.assertRegex(driver_calls(lambda: self.assertEqual(compiled(x).shape, x.shape))[-1], f"<<<{rows},")  # noqa: B023
        self.assertNotIn("ModelNew", str(warn.call_args_list))

    def test_takes_either_name_of_the_layer(self):
        state = {name.replace("linear", "gemm"): value + 1 for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(state)
        self.assertTrue(torch.equal(self.model.linear.bias, state["gemm.bias"]))


class Networks(unittest.TestCase):
    def test_take_the_original_arguments_and_launch(self):
        for module, arguments, x in (
            (lenet5, {"num_classes": 10}, torch.randn(1, 1, 32, 32)),
            (densenet201, {"growth_rate": 32, "num_classes": 10}, torch.randn(10, 3, 224, 224)),
        ):
            model = module.ModelNew(**arguments, precision="tf32").eval()
            model.load_state_dict(module.Model(*arguments.values()).state_dict())
            self.assertCountEqual(model.bind(x)[0], module.INPUTS)
            with torch.no_grad():
                self.assertIn("<<<", driver_calls(lambda: model(x))[-1])  # noqa: B023

    def test_densenet_falls_back_for_gradients_and_another_growth_rate(self):
        x = torch.randn(1, 3, 224, 224)
        with self.assertWarnsRegex(UserWarning, "gradients"):
            self.assertTrue(densenet201.ModelNew(32, 10).eval()(x).requires_grad)
        with torch.no_grad(), self.assertWarnsRegex(UserWarning, "settings"):
            self.assertEqual(densenet201.ModelNew(2, 7).eval()(x).shape, (1, 7))


unittest.main(argv=sys.argv[:1])
