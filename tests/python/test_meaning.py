"""Imported graphs on the emulator: a variant that copies out PyTorch's float64 answers is valid exactly when the
task's reference agrees with them."""

import json

import torch

from evaluator import pytorch_values
from support import MODELS, ROOT, Case
from tunefork.graph import TYPES
from tunefork.script import safetensors


class Meaning(Case):
    def write_task(self, inputs: dict[str, torch.Tensor], answers: dict[str, torch.Tensor]) -> None:
        (self.folder / "in.safetensors").write_bytes(safetensors(inputs))
        (self.folder / "out.safetensors").write_bytes(safetensors(answers))
        tensors = []
        for name, it in {**answers, **inputs}.items():
            kind = TYPES[it.dtype].replace("f64", "f32")
            role = "output" if name not in inputs else "inout" if name in answers else "input"
            sizes = f'("{kind}", {", ".join(map(str, it.shape or [1]))})'
            tensors.append(
                f'["{name}"] = {role}{sizes}' + ':promised(safetensors("in.safetensors"))' * (name in inputs)
            )
            if name in answers:
                tensors.append(f'["={name}"] = input{sizes}:promised(safetensors("out.safetensors", "{name}"))')
        copies = [f'copy {{ from = t["={name}"], to = t["{name}"] }}' for name in answers]
        (self.folder / "answers.lua").write_text(
            'return task { name = "answers", shapes = { example = {} }, reference = graph("model.graph.json"),'
            f"baseline = false, tensors = function() return {{ {', '.join(tensors)} }} end,"
            f"params = {{ only = {{ true }} }}, plan = function(p, s, t) return {{ {', '.join(copies)} }} end }}"
        )

    def agree(self, name: str, status: int = 0, old: str = "", new: str = "") -> None:
        self.imported(MODELS / f"{name}.py")
        self.assertEqual(json.loads(self.run_tune("check", "--space", "model.lua", "--json").stdout)["uncovered"], [])
        self.write_task(*pytorch_values(self.folder))
        graph = self.folder / "model.graph.json"
        graph.write_text(graph.read_text().replace(old, new))
        self.run_tune("--space", "answers.lua", "--budget", 1, program="tests/emulated-tune", status=status)

    def test_batch_norm_in_training_and_several_outputs(self) -> None:
        self.agree("perceptron")

    def test_a_wrong_graph_is_noticed(self) -> None:
        self.agree("perceptron", status=1, old='"gelu"', new='"gelu_tanh"')

    def test_the_sample_of_version_1(self) -> None:
        self.run_tune("--space", ROOT / "tests/data/graphs/version1/sample.lua", program="tests/emulated-tune")

    def test_elementwise(self) -> None:
        self.agree("elementwise")

    def test_views(self) -> None:
        self.agree("views")

    def test_reductions(self) -> None:
        self.agree("reductions")

    def test_convolutions(self) -> None:
        self.agree("convolutions")

    def test_decoder(self) -> None:
        self.agree("decoder")
