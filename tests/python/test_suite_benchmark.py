"""How scripts/bench/suite.py scores results that it has stored, and compares an export with PyTorch."""

import json
import runpy
import subprocess
import sys
from unittest import mock
from xml.etree import ElementTree

import torch

from support import ROOT, Case

YARDSTICK = """set,problem,precision,default,bytes,eager_us,compile_us
level1,1_product,fp32,1,8,800,400
level1,1_product,tf32,0,8,100,
level1,2_collapsed,fp32,1,8,100,100
level1,3_broken,tf32,1,8,100,50
"""
RESULTS = [
    {"key": "level1/1_product@fp32", "tuning_s": 1, "failure": "an earlier try"},
    {"key": "level1/1_product@fp32", "tuning_s": 9, "waiting_s": 6, "span_us": 100},
    {"key": "level1/1_product@tf32", "tuning_s": 3, "span_us": 100, "caches": "empty", "trials": 9, "gain": 1.25},
    {"key": "level1/1_product@tf32", "longer": {"span_us": 99, "gain": 1.5}},
    {"key": "level1/2_collapsed@fp32", "tuning_s": 1, "span_us": 1, "caches": "empty", "trials": 2},
    {"key": "level1/3_broken@tf32", "tuning_s": 5, "caches": "empty", "convolves_or_attends": True},
    {"key": "level1/3_broken@tf32", "disagreement": "wrong"},
]


class Scoring(Case):
    def test_ratios_are_capped_failures_score_as_eager_and_one_run_serves_both_columns(self) -> None:
        for folder in ("level1", "out"):
            (self.folder / folder).mkdir()
        for name in ("1_product", "2_collapsed", "3_broken"):
            (self.folder / "level1" / f"{name}.py").touch()
        (self.folder / "times.csv").write_text(YARDSTICK)
        (self.folder / "out/part.jsonl").write_text(
            "".join(json.dumps(it) + "\n" for it in RESULTS) + '{"key": "cut sh'
        )
        options = [".", "times.csv", "--out", "out", "--minutes", "0", "--json", "means.json", "--plot", "ratios.svg"]
        command = [sys.executable, "-B", ROOT / "scripts/bench/suite.py", *options]
        run = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual((run.returncode, run.stdout.splitlines()[-1]), (1, "failed: level1/3_broken@tf32"), run.stderr)
        means = json.loads((self.folder / "means.json").read_text())["means"]
        expected = [20 ** (1 / 3), 20 ** (1 / 3), 40**0.5, 5 ** (1 / 3), 5 ** (1 / 3), 10**0.5]
        self.assertEqual([round(it["mean"], 9) for it in means], [round(it, 9) for it in expected])
        self.assertEqual(means[0]["median tuning, s"], 3)
        (tuning,) = json.loads((self.folder / "means.json").read_text())["tuning"]
        self.assertEqual((tuning["median, s"], tuning["within 5%"], round(tuning["worst loss, %"])), (3, 0, 20))
        self.assertEqual(len(ElementTree.parse(self.folder / "ratios.svg").findall("{*}circle")), 6)


class Chaotic(torch.nn.Module):
    def __init__(self, shift: float = 0.01, is_precise: bool = False) -> None:
        super().__init__()
        self.gain, self.shift, self.is_precise = torch.nn.Parameter(3.4 + torch.rand(256) / 5), shift, is_precise

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.double() if self.is_precise else x
        for _ in range(40):
            x = torch.sin(x * self.gain + self.shift)
        return x


class Comparing(Case):
    @torch.no_grad()
    def test_a_chaotic_model_is_compared_with_smaller_weights(self) -> None:
        # The benchmarks have a `support` of their own.
        with mock.patch.dict(sys.modules, {"support.common": mock.Mock(Record=dict)}):
            compare = runpy.run_path(str(ROOT / "scripts/bench/support/suite_torch.py"))["compare"]
        source = {"Model": Chaotic, "get_inputs": lambda: [torch.rand(256)]}
        self.assertNotIn("disagreement", compare(source, lambda: Chaotic(is_precise=True), "fp32", "cpu"))
        found = compare(source, lambda: Chaotic(shift=0), "fp32", "cpu")
        self.assertEqual((found["halvings"], "disagreement" in found), (1, True))
