"""From a model's file to its exported module, through `tune` itself."""

import ast
import copy
import importlib.util
import json
import os
import shutil
import sys
import warnings
from collections import Counter
from typing import Any
from unittest import mock

import torch

from support import BUILD, MODELS, Case, put_on_emulator


class Commands(Case):
    def test_check_lists_what_nothing_runs(self) -> None:
        path = self.write_model("return torch.lgamma(x)")
        run = self.run_tune("check", "--space", path.name, "--json", status=2)
        self.assertEqual(json.loads(run.stdout)["uncovered"], ["aten.lgamma"])
        self.assertEqual(run.stderr, "tune: own.py:7: aten.lgamma is not covered\n")

    def test_a_kernel_of_ones_own_has_the_model_as_its_reference(self) -> None:
        kernel = "__global__ void k(const float *x, float *y) { y[threadIdx.x] = x[threadIdx.x] * GAIN; }"
        plan = f'launch {{ code = "{kernel}", kernel = "k", grid = 1, block = 12, args = {{ t.x, t.output }} }}'
        family = f"mine = {{ params = {{ GAIN = {{ 2, 3 }} }}, plan = function(p, s, t) return {plan} end }}"
        script = self.imported(self.write_model("return x + x + x"))
        (self.folder / "model.lua").write_text(script.replace("auto = auto", f"auto = auto, {family}"))
        run = self.run_tune("--space", "model.lua", "--family", "mine", "--json", program="tests/emulated-tune")
        result = json.loads(run.stdout)
        self.assertEqual((result["winner"]["config"], result["outcomes"]["wrong"]), ({"GAIN": 3}, 1))

    def test_from_file_to_module(self) -> None:
        shutil.copy(MODELS / "perceptron.py", self.folder)
        self.run_tune("--space", "perceptron.py", "--budget", 1, "--out", "out", program="tests/emulated-tune")
        # The script shares the results of its model, and needs neither it nor Python.
        self.run_tune("import", "perceptron.py", "-o", "kept/perceptron.lua")
        (self.folder / "perceptron.py").unlink()
        for form, file in (("c", "fast.h"), ("cuda", "fast.cuh"), ("torch", "fast.py")):
            self.export("kept/perceptron.lua", form, file)
        self.assertIn("perceptron_launch", (self.folder / "fast.h").read_text())
        self.load_module()
        self.check_against_pytorch()
        self.x, self.keep = self.fast._original.get_inputs()
        self.launches = 0
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            self.check_keywords()
            self.check_falling_back()
        self.check_gradients()

    def test_a_module_takes_the_strictest_class_that_was_tuned(self) -> None:
        self.imported(self.write_model("return x + x"))
        for precision in ("fp16", "tf32", "fp32"):
            search = "--space", "model.lua", "--budget", 1, "--out", "out", "--precision", precision
            self.run_tune(*search, program="tests/emulated-tune")
            self.export("model.lua", "torch", "fast.py")
            self.load_module()
            self.assertEqual(self.fast.ModelNew().precision_class, precision)

    def test_a_decoders_module_gives_pytorchs_answers(self) -> None:
        self.imported(MODELS / "decoder.py")
        self.run_tune("--space", "model.lua", "--budget", 1, "--out", "out", program="tests/emulated-tune")
        self.export("model.lua", "torch", "fast.py")
        self.load_module()
        self.check_against_pytorch()

    def test_a_saved_programs_module(self) -> None:
        class Shifted(torch.nn.Linear):
            def forward(self, x: torch.Tensor, *, shift: torch.Tensor) -> Any:
                return {"y": (super().forward(x) * torch.tensor([1.0, 2.0]) + shift).relu()}

        x, shift, original = torch.randn(3, 4), torch.randn(2), Shifted(4, 2)
        torch.export.save(torch.export.export(original, (x,), {"shift": shift}), path := self.folder / "saved.pt2")
        self.imported(path)
        self.run_tune("--space", "model.lua", "--budget", 1, "--out", "out", program="tests/emulated-tune")
        self.export("model.lua", "torch", "fast.py")
        self.load_module()
        model = self.fast.ModelNew(path).eval()
        with mock.patch.object(self.fast, "_warn_once", self.fail):
            results = [it(x, shift=shift)["y"] for it in (model, original)]
        torch.testing.assert_close(*results)
        sum(results).sum().backward()
        torch.testing.assert_close(model.weight.grad, original.weight.grad)
        with self.assertRaisesRegex(ValueError, "other operators"):
            self.fast.ModelNew(torch.export.export(torch.nn.Linear(4, 2), (x,)))

    def test_channels_last_tensors_are_not_copied(self) -> None:
        layer = "self.conv = nn.Conv2d(4, 2, 2).to(memory_format=torch.channels_last)"
        x = "torch.randn(1, 4, 3, 5).to(memory_format=torch.channels_last)"
        self.assertIn(
            'input("f32", 2, 2, 2, 4)', self.imported(self.write_model("return self.conv(x.mul_(2))", x, layer))
        )
        self.run_tune("--space", "model.lua", "--budget", 1, "--out", "out", program="tests/emulated-tune")
        self.export("model.lua", "torch", "fast.py")
        self.load_module()
        model, (x,) = self.fast.ModelNew(), self.fast._original.get_inputs()
        with torch.no_grad(), mock.patch.object(self.fast, "_warn_once", self.fail):
            wanted = model.conv(2 * x), 2 * x
            torch.testing.assert_close((model(other := x.contiguous()), other), wanted)
            with mock.patch.object(self.fast, "_copy", self.fail):
                torch.testing.assert_close((model(x), x), wanted, check_stride=True)

    def export(self, script: str, form: str, file: str) -> None:
        with mock.patch.dict(os.environ, TUNEFORK_COMPILE_WORKER=str(BUILD / "tests/emulator_compile_worker")):
            self.run_tune("export", "--space", script, "--from", "out", "--format", form, "-o", file)

    def load_module(self) -> None:
        """As `self.fast`, on the emulator's driver."""
        # The module is put together from many templates, and a name that two of them bind breaks one.
        names = []
        for statement in ast.parse((self.folder / "fast.py").read_text()).body:
            targets = [*getattr(statement, "targets", []), getattr(statement, "target", ast.Pass())]
            parts = [it for target in targets for it in ast.walk(target)]
            names += [it.id for it in parts if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)]
            names += [statement.name] if hasattr(statement, "name") else []
        self.assertEqual([name for name, count in Counter(names).items() if count > 1], [])
        specification = importlib.util.spec_from_file_location("fast", self.folder / "fast.py")
        self.fast = sys.modules["fast"] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(self.fast)
        put_on_emulator(self.fast)

    def check_against_pytorch(self) -> None:
        """Several calls, since later ones take a shorter path and meet the state that earlier ones left."""
        source = self.fast._original
        settings = getattr(source, "get_init_inputs", list)()
        model, original = self.fast.ModelNew(*settings), source.Model(*settings)
        with torch.no_grad(), mock.patch.object(self.fast, "_warn_once", self.fail):
            for parameter in original.parameters():
                parameter += torch.rand_like(parameter) / 4
            model.load_state_dict(original.state_dict())
            for _ in range(4):
                inputs = source.get_inputs()
                found, wanted = ((it(*inputs), it.state_dict()) for it in (model, original))
                torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)

    def playing(self) -> Any:
        """In the place of launches: their checks and shapes, with ones for all results."""

        def launch(launcher: Any, tensors: list[torch.Tensor], _: None) -> list[torch.Tensor]:
            tensors = [*tensors, *launcher.unbound]
            launcher.check(tensors)
            self.launches += 1
            for it in (*(tensors[i] for i in launcher.written), *launcher.written_weights):
                it.fill_(1)
            return [launcher.empty(*it).fill_(1) for it in launcher.forms]

        return mock.patch.object(self.fast._Launcher, "__call__", launch)

    def check_gradients(self) -> None:
        model, before = self.fast.ModelNew(8), self.launches
        twin = copy.deepcopy(model)
        with self.playing():
            total = model(self.x, self.keep)["total"] + model(-self.x, self.keep)["total"]
        total.backward()
        sum(self.fast.Model.forward(twin, x, self.keep)["total"] for x in (self.x, -self.x)).backward()
        self.assertEqual(self.launches, before + 2)
        torch.testing.assert_close(*([it.grad for it in each.parameters()] for each in (model, twin)))
        # Only the launches have updated the statistics.
        self.assertEqual([it.flatten().unique().tolist() for it in model.buffers()], [[1], [1], [1]])

    def check_keywords(self) -> None:
        model, original = self.fast.ModelNew(width=8), self.fast._original.Model(8)
        model.load_state_dict(original.state_dict())
        wanted = {name: it if it is None else torch.ones_like(it) for name, it in original(self.x, self.keep).items()}
        with self.playing():
            torch.testing.assert_close(model(self.x, keep=self.keep), wanted)
        self.assertEqual([it.flatten().unique().tolist() for it in model.buffers()], [[1], [1], [1]])

    def check_falling_back(self) -> None:
        new = self.fast.ModelNew
        slower, resting = new(8), new(8)
        slower.layers[1].momentum = 0.5
        resting.layers[1].eval()
        for model, rows in ((new(8, gain=3.0), 5), (new(9), 5), (slower, 5), (resting, 5), (new(8), 4)):
            twin, inputs = copy.deepcopy(model), (self.x[:rows], self.keep[:rows])
            with self.playing():
                torch.testing.assert_close(model(*inputs), self.fast.Model.forward(twin, *inputs))
            torch.testing.assert_close(model.state_dict(), twin.state_dict())
