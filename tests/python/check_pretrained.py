"""Usage: python tests/python/check_pretrained.py [-k NAME]

Checks the graphs of pretrained models, with their real weights, against PyTorch on the processor. They are loaded and
called as their users do, through optimize or the back end. `tune check` must accept each graph, and the tests' float64
evaluator then takes the place of its kernels. Needs transformers and a built `tune`, and downloads 1.7 GB."""

import subprocess
import unittest

import torch
import transformers

from optimizing_support import OnProcessor

import tunefork  # isort: skip
from tunefork import tuning
from tunefork.backend import compile_graph

TEXT = "The capital of France is"


class Pretrained(OnProcessor):
    def setUp(self):
        super().setUp()
        self.use_evaluator()
        evaluate = tuning.tune

        def check_first(folder, *others):
            run = subprocess.run(["tune", "check", "--space", folder / "segment.lua"], capture_output=True, text=True)
            self.assertEqual(run.returncode, 0, run.stderr)
            evaluate(folder, *others)

        self.patch(tuning, "tune", check_first)
        self.enterContext(torch.no_grad())

    def compare(self, name, found, wanted, account):
        error = float((found - wanted).norm() / wanted.norm())
        print(f"\n{name}: relative error {error:.1e} after {len(self.launches)} launches\n{account}")
        self.assertLess(error, 1e-4)
        self.assertNotIn("  PyTorch ", account)

    def check_forward(self, kind, name, inputs):
        model = kind.from_pretrained(name)
        fast = tunefork.optimize(model, inputs, time="1h")
        self.launches.clear()
        self.compare(name, fast(**inputs).logits, model(**inputs).logits, tunefork.explain(fast))
        self.assertEqual(len(self.launches), 1)

    def check_generate(self, name):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        prompt = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
        options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        wanted = model.generate(**prompt, **options, cache_implementation="static")
        model.forward = torch.compile(model.forward, backend=compile_graph, options={"time": "1h"})
        model.generate(**prompt, **options, cache_implementation="static")
        self.launches.clear()
        found = model.generate(**prompt, **options, cache_implementation="static")
        self.compare(name, torch.cat(found.logits), torch.cat(wanted.logits), tunefork.explain())
        self.assertEqual(found.sequences.tolist(), wanted.sequences.tolist())
        self.assertEqual(len(self.launches), 4)

    def check_images(self, name):
        images = {"pixel_values": torch.randn(1, 3, 224, 224)}
        self.check_forward(transformers.AutoModelForImageClassification, name, images)

    def test_resnet(self):
        self.check_images("microsoft/resnet-50")

    def test_vit(self):
        self.check_images("google/vit-base-patch16-224")

    def test_bert(self):
        name = "google-bert/bert-base-uncased"
        inputs = transformers.AutoTokenizer.from_pretrained(name)([TEXT, "Paris"], padding=True, return_tensors="pt")
        self.check_forward(transformers.AutoModelForMaskedLM, name, inputs)

    def test_gpt2(self):
        self.check_generate("openai-community/gpt2")

    def test_smollm2(self):
        self.check_generate("HuggingFaceTB/SmolLM2-135M-Instruct")


if __name__ == "__main__":
    unittest.main()
