"""What the importer makes of a model's tensors, and what it refuses."""

import resource
import runpy
import struct
import textwrap

import torch

from support import MODELS, Case
from tunefork.errors import ModelError


class Tensors(Case):
    def test_large_tensors_are_drawn_like_the_models_but_never_made(self) -> None:
        constructor = """
            self.fc, self.norm = nn.Linear(40000, 40000).bfloat16(), nn.LayerNorm(40000).bfloat16()
            self.shift = nn.Parameter(nn.init.trunc_normal_(torch.empty(9000, 40000), std=0.02))
        """
        inputs = "(torch.randn(9000, 40000, device='cuda') * 3 + 10).bfloat16().cuda()"
        before_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        script = self.imported(self.write_model("return self.norm(self.fc(x)) + self.shift", inputs, constructor))
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kb, 400_000)
        self.assertIn('x = input("bf16", 9000, 40000):from(normal(10, 3)),', script)
        self.assertIn('["fc.weight"] = input("bf16", 40000, 40000):from(uniform(-0.005, 0.005)):weight(),', script)
        self.assertIn('["norm.weight"] = input("bf16", 40000):from(uniform(0.75, 1.25)):weight(),', script)
        self.assertIn('shift = input("f32", 9000, 40000):from(normal(0, 0.02)):weight(),', script)

    def test_code_for_a_gpu_runs_without_one(self) -> None:
        forward = "torch.cuda.synchronize(); self.sum.data.add_(x[0]); return x.type(torch.cuda.HalfTensor)"
        constructor = "torch.set_default_device('cuda'); self.register_buffer('sum', torch.zeros(3, device=0))"
        script = self.imported(self.write_model(forward, "torch.randn(4, 3).pin_memory().to(0)", constructor))
        self.assertIn('sum = inout("f32", 3)', script)
        self.assertIn('output = output("f16", 4, 3)', script)

    def test_ties_indices_and_buffers(self) -> None:
        script = self.imported(MODELS / "decoder.py")
        self.assertNotIn("head.weight", script)
        self.assertIn('tokens = input("i64", 1, 2):promised(integers(0, 10)),', script)
        self.assertIn('position = input("i64", 1):promised(integers(0, 5)),', script)
        self.assertIn('cache = inout("f32", 1, 2, 6, 2):from(normal(0, 1)),', script)
        self.assertIn('angles = input("f32", 8):from(stored),', script)
        self.assertEqual(self.imported(MODELS / "decoder.py"), script)

    def test_an_index_that_is_computed_keeps_the_examples_values(self) -> None:
        path = self.write_model("return x[y - 100]", "torch.randn(4, 3), torch.tensor([103, 100])")
        self.assertIn('y = input("i64", 2):promised(stored),', self.imported(path))

    def test_a_mask_in_floating_point_stays_one(self) -> None:
        inputs = "torch.ones(5, 5).tril(), (torch.rand(5, 1 << 20) > 0.5).float()"
        script = self.imported(self.write_model("return x @ y", inputs))
        self.assertIn('x = input("f32", 5, 5):promised(stored),', script)
        self.assertIn('y = input("f32", 5, 1048576):from(integers(0, 1)),', script)
        self.run_tune("check", "--space", "model.lua")

    def test_arguments_stay_in_the_models_domain(self) -> None:
        inputs = "nn.functional.normalize(torch.randn(9, 4)), (torch.randn(99) + 3).sigmoid()"
        script = self.imported(self.write_model("return x.square().sum(1).mul(0.9).acos(), (1 - y).log()", inputs))
        self.assertIn('x = input("f32", 9, 4):from(stored),', script)
        self.assertRegex(script, r'y = input\("f32", 99\):from\(uniform\(0.\d+, 1\)\),')

    def test_a_masks_infinity_is_meant_where_it_reaches(self) -> None:
        forward = "s = (x @ x.T).masked_fill(torch.eye(4) > 0, -torch.inf)\nreturn s, s.softmax(1), x + y"
        script = self.imported(self.write_model(forward, "torch.randn(4, 3), torch.tensor([0, 1, -torch.inf])"))
        for line in ('0 = output("f32", 4, 4):infinite(),', '1 = output("f32", 4, 4),', "4, 3):infinite(),"):
            self.assertIn(line, script)
        self.run_tune("--space", "model.lua", "--budget", "1", program="tests/emulated-tune")

    def test_weights_of_8_bits_and_those_that_start_at_zero(self) -> None:
        constructor = """
            self.register_buffer("packed", torch.randn(3, 100).to(torch.float8_e4m3fn))
            self.register_buffer("steps", torch.arange(100.0).to(torch.float8_e5m2))
            self.last = nn.Parameter(torch.zeros(4, 100))
        """
        path = self.write_model(
            "return x @ self.packed.float() * self.steps.float() + self.last", constructor=constructor
        )
        script = self.imported(path)
        self.assertIn('packed = input("f8e4m3", 3, 100):from(normal(0, 1)):weight(),', script)
        self.assertIn('last = input("f32", 4, 100):from(uniform(-0.1, 0.1)):weight(),', script)
        self.run_tune("check", "--space", "model.lua")

    def test_the_callers_own_objects_are_the_examples(self) -> None:
        path = self.folder / "own.py"
        path.write_text(
            textwrap.dedent("""
                import collections, dataclasses, functools, torch
                from torch import nn
                Batch, GAIN = collections.namedtuple("Batch", "x shift"), 2
                @dataclasses.dataclass
                class Sizes:
                    width: int = 3
                class Options:
                    bias = True
                class Model(nn.Module):
                    def __init__(self, sizes, options, first, norm, last):
                        super().__init__()
                        options.seen, self.last = self, last
                        self.layers = nn.Sequential(first, nn.Linear(3, sizes.width, options.bias), norm(sizes.width))
                    def forward(self, batch):
                        return self.last(self.layers(batch.x)) + batch.shift
                def get_init_inputs():
                    first = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1))
                    return [Sizes(), Options(), first, functools.partial(nn.LayerNorm, eps=0.1), lambda x: x * GAIN]
                def get_inputs():
                    return [Batch(torch.randn(2, 3), 1.5)]
            """)
        )
        self.imported(path)
        kind, source = self.binding()["Model"], path.read_text()
        changes = ["= 3", "= 4"], ["= True", "= False"], ["U(0.1", "U(0.2"], ["=0.1", "=0.2"], ["), 2", "), 3"]
        for old, new in (["", ""], ["x * G", "x + G"], *changes):
            path.write_text(source.replace(old, new))
            own = runpy.run_path(str(path))
            bound = kind(*own["get_init_inputs"]()).bind(*own["get_inputs"]())
            self.assertEqual(bound is None, old != new, new)

    def test_a_checkpoint_fills_the_weights(self) -> None:
        from tunefork.script import safetensors

        self.imported(MODELS / "decoder.py")
        state = self.binding()["Model"]().state_dict()
        (self.folder / "all.safetensors").write_bytes(safetensors(state))
        self.run_tune("check", "--space", "model.lua", "--weights", "all.safetensors")
        del state["norm.weight"]
        (self.folder / "all.safetensors").write_bytes(safetensors(state))
        run = self.run_tune("check", "--space", "model.lua", "--weights", "all.safetensors", status=2)
        self.assertIn("norm.weight", run.stderr)

    def test_a_saved_program_is_taken_at_its_examples_sizes(self) -> None:
        model = torch.nn.Sequential(torch.nn.Linear(400, 400), torch.nn.Linear(400, 400))
        model[1].weight = model[0].weight
        program = torch.export.export(model, (torch.rand(7, 400),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
        torch.export.save(program, self.folder / "saved.pt2")
        script = self.imported(self.folder / "saved.pt2")
        self.assertIn('output("f32", 7, 400)', script)
        self.assertEqual(script.count('input("f32", 400, 400):from(stored):weight()'), 1)
        self.assertIn(":from(uniform(0, 1)),", script)
        first_row = struct.pack("400f", *model[0].weight[0].tolist())
        self.assertIn(first_row, (self.folder / "model.values.safetensors").read_bytes())
        self.run_tune("check", "--space", "model.lua")


class Refusals(Case):
    def test_each_names_its_cause_and_line(self) -> None:
        for forward, cause in {
            "return torch.lgamma(x)": "7: aten.lgamma is not covered",
            "return x[x > 0]": "7: aten.index gives a shape that depends on a tensor's values",
            "y = torch.arange(4) > 0; y[1] = False; return x[y]": "7: aten.index gives a shape that depends",
            "return x if x.sum() > 0 else -x": "7: a branch or a shape depends on a tensor's values",
            "return x * x.max().item()": "7: aten._local_scalar_dense turns a tensor's value into a Python number",
            "return x + torch.randn_like(x)": "7: aten.randn_like draws random numbers",
            "return nn.functional.dropout(x)": "7: aten.native_dropout draws random numbers; call eval",
            "return x * random.random()": "6: forward draws random numbers",
            "return x + self.hidden[0]": "7: a random or large tensor is used that is no argument",
            "return x.long() | 3": "7: aten.bitwise_or is covered for 64 bits only as",
            "return torch.fft.rfft(x, 8209).abs()": "7: aten._fft_r2c is not covered",
            "with torch.autocast('cuda'): return x @ x.T": "7: .*autocast is on",
            "return torch.autograd.grad(x.sum(), x)": "7: .*forward takes derivatives",
            "x.data = -x.data; return x": "7: .*data is assigned to",
            "return torch.complex(x, -x)": "7: a result is complex",
            "return x @ x": "7: RuntimeError: ",
            "return x +": "7: SyntaxError: ",
            "raise SystemExit(4)": "7: SystemExit: 4",
            "return 3": " forward returns no tensor",
        }.items():
            with self.subTest(forward), self.assertRaisesRegex(ModelError, f"own.py:{cause}"):
                self.imported(self.write_model(forward, constructor="self.hidden = [torch.randn(3)]"))

    def test_state_that_python_holds(self) -> None:
        constructor = "self.calls = 0"
        self.imported(self.write_model("self.calls = len(x); return x * self.calls", constructor=constructor))
        for forward in ("self.calls += 1; return -x", "y = x + self.calls; self.calls = 1; return y"):
            with self.subTest(forward), self.assertRaisesRegex(ModelError, "own.py:6: forward changes calls from call"):
                self.imported(self.write_model(forward, constructor=constructor))

    def test_tensors_that_python_holds(self) -> None:
        constructor = "self.state, self.history = None, []"
        for forward, result in {
            "self.state = x if self.state is None else x + self.state": "-self.state",
            "self.history += [x]": "sum(self.history)",
        }.items():
            with (
                self.subTest(forward),
                self.assertRaisesRegex(ModelError, "own.py:6: forward changes (state|history) "),
            ):
                self.imported(self.write_model(f"{forward}; return {result}", constructor=constructor))
        forward = "self.history += [x]; self.state = torch.arange(3) if self.state is None else self.state"
        self.imported(self.write_model(f"{forward}; return x * self.state", constructor=constructor))

    def test_a_lazy_layer(self) -> None:
        with self.assertRaisesRegex(ModelError, "fc.weight has no size until the first call"):
            self.imported(self.write_model("return self.fc(x)", constructor="self.fc = nn.LazyLinear(2)"))

    def test_a_damaged_program(self) -> None:
        (self.folder / "cut.pt2").write_bytes(b"PK")
        with self.assertRaisesRegex(ModelError, "cut.pt2 is damaged, or no program that PyTorch"):
            self.imported(self.folder / "cut.pt2")

    def test_every_missing_operator_is_named(self) -> None:
        with self.assertRaises(ModelError) as caught:
            self.imported(self.write_model("return torch.digamma(torch.lgamma(x) + 1)"))
        self.assertEqual(caught.exception.uncovered, ["aten.lgamma", "aten.digamma"])
