"""Lets optimize and the back end take the processor for a GPU."""

import contextlib
import io
import json
import os
import uuid
from pathlib import Path
from unittest import mock

import torch

import evaluator
from support import BUILD, Case, put_on_emulator
from tunefork import backend, kernels, tuning
from tunefork.graph import TYPES

EMULATOR_UUID = uuid.UUID(bytes=b"emulator".ljust(16, b"\0"))
DTYPES = {name: kind for kind, name in TYPES.items()}


class Evaluated:
    """In the place of an exported module: it evaluates the graph file, on tensors that are as the task declares."""

    DEFAULT_PRECISION = "fp32"
    UnsupportedError = type("UnsupportedError", (RuntimeError,), {})

    def __init__(self, source):
        self.graph = json.loads(source)
        self.INPUTS, self.OUTPUTS = (sorted(it["name"] for it in self.graph[key]) for key in ("inputs", "outputs"))

    def _Launcher(self, device, sizes, precision, weights, views, forms):
        def launch(inputs):
            given = zip([it for it in self.INPUTS if it not in weights], inputs, strict=True)
            tensors = weights | {name: views[name](it) if name in views else it for name, it in given}
            outputs = zip(self._execute(tensors), forms, strict=True)
            return [it.view(kind).as_strided(shape, strides).detach() for it, (shape, strides, kind) in outputs]

        return launch

    def _watcher(self):
        return None

    def _current_stream(self, _):
        return 0

    def _execute(self, tensors):
        for declared in self.graph["inputs"]:
            tensor = tensors[declared["name"]]
            assert (list(tensor.shape), tensor.dtype) == (declared["shape"], DTYPES[declared["type"]])
        values = evaluator.evaluate(self.graph, {name: it.clone() for name, it in tensors.items()})
        for declared in self.graph["outputs"]:
            made = torch.empty(declared["shape"], dtype=DTYPES[declared["type"]])
            tensors.setdefault(declared["name"], made).copy_(values[declared["name"]])
        return [tensors[name] for name in self.OUTPUTS if name not in self.INPUTS]


class OnProcessor(Case):
    """Kernels are said to take `self.tuned_us(kernels)` where PyTorch takes 1000. `self.launches` has the number of
    tensors that each call of them was given, or "direct" for one that was all in C."""

    def setUp(self):
        super().setUp()
        torch._dynamo.reset()
        torch.manual_seed(0)
        self.launches, self.tunings, self.tuned_us, self.has_ended = [], [], lambda: 100, True
        self.progress = self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        launch, spans_us = kernels._Binding.__call__, tuning.spans_us

        def counted(own, inputs):
            outputs = launch(own, inputs)
            self.launches.append(len(inputs))
            return outputs

        def counted_shortcut(own, *arguments, make=kernels._Binding.shortcut):
            def call(*inputs, real=make(own, *arguments)):  # noqa: B008
                if (output := real(*inputs)) is not None:
                    self.launches.append("direct")
                return output

            return call

        def pretended(functions, inputs, device):
            with mock.patch.object(tuning, "_ROUND_COUNT", 1), mock.patch.object(tuning, "_MOST_CALLS", 1):
                spans_us(functions, inputs, device)
            return [1000, self.tuned_us()] if len(functions) == 2 else [1000]

        path = f"{BUILD}:{os.environ['PATH']}"
        self.enterContext(mock.patch.dict(os.environ, TUNEFORK_CACHE=str(self.folder / "cache"), PATH=path))
        self.enterContext(mock.patch.multiple(torch.cuda, get_device_name=lambda _: "none", synchronize=lambda _: None))
        self.patch(torch.cuda, "get_device_properties", lambda _: mock.Mock(uuid=EMULATOR_UUID))
        self.patch(backend, "DEVICE_TYPE", "cpu")
        self.enterContext(mock.patch.multiple(kernels._Binding, __call__=counted, shortcut=counted_shortcut))
        self.patch(tuning, "spans_us", pretended)

    def patch(self, owner, name, value):
        self.enterContext(mock.patch.object(owner, name, value))

    def use_evaluator(self):
        def tune(folder: Path, device, precision, deadline):
            self.tunings.append((precision, deadline.left_s))
            (folder / kernels.MODULE).write_text((folder / "segment.graph.json").read_text())
            return self.has_ended

        self.patch(tuning, "tune", tune)
        self.patch(kernels, "load_module", Evaluated)

    def use_emulator(self):
        load_module = kernels.load_module
        workers = {
            f"TUNEFORK_{it.upper()}_WORKER": str(BUILD / f"tests/emulator_{it}_worker") for it in ("gpu", "compile")
        }
        self.enterContext(mock.patch.dict(os.environ, workers, TUNEFORK_SANITIZER="none"))
        self.patch(kernels, "load_module", lambda source: put_on_emulator(load_module(source)))

    def assert_like(self, fast, plain, *inputs, launches=None, **named):
        """Calls each on inputs of its own, with equal random numbers."""
        self.launches.clear()
        answers = []
        for model in (fast, plain):
            torch.manual_seed(1)
            own = [it.clone() for it in inputs]
            answers.append((model(*own, **named), own, [*model.state_dict().values()]))
        torch.testing.assert_close(*answers, check_stride=True, atol=1e-5, rtol=1e-4)
        if launches is not None:
            self.assertEqual(len(self.launches), launches)
