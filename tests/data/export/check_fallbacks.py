"""Usage: check_fallbacks.py MOCK_LIBCUDA FOLDER. Wherever Model has an answer, ModelNew launches its kernels or gives
that answer. The mock driver computes nothing, so a launch never passes for the other."""

import contextlib
import copy
import functools
import os
import pickle
import sys
import unittest
import warnings
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any
from unittest import mock

import torch
from mocked import counter, driver_calls, load
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

gain = load("gain")
Use = Callable[[torch.nn.Module], Any]


def compiled(model: torch.nn.Module, **options: Any) -> Any:
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager", **options)


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.enterContext(torch.no_grad())
        self.original, self.x = gain.Model().eval(), torch.randn(4, 8, dtype=torch.float64)

    def fresh(self, kind: type = gain.ModelNew) -> torch.nn.Module:
        model = kind().eval()
        model.load_state_dict(self.original.state_dict())
        return model

    def assert_launches(self, use: Use) -> None:
        self.assertEqual(["gain<<<" in line for line in driver_calls(lambda: use(self.fresh()))], [True])

    def assert_falls_back(self, use: Use, cause: str) -> None:
        gain._warned.clear()
        answers = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.assertEqual(driver_calls(lambda: answers.append(use(self.fresh()))), [])
            torch.testing.assert_close(answers[0], use(self.fresh(gain.Model)), rtol=0, atol=0)
        self.assertRegex(" ".join(gain._warned), cause)


class Transforms(Case):
    def test_forward_derivatives(self) -> None:
        x, tangent = self.x, torch.randn_like(self.x)

        def dual(model: torch.nn.Module) -> Any:
            with forward_ad.dual_level():
                return forward_ad.unpack_dual(model(forward_ad.make_dual(x, tangent))).tangent

        def by_weight(model: torch.nn.Module) -> Any:
            weights = dict(model.named_parameters())
            return torch.func.jvp(lambda it: torch.func.functional_call(model, it, x), (weights,), (weights,))

        self.assert_falls_back(dual, "forward-mode")
        self.assert_falls_back(by_weight, "transform")
        self.assert_falls_back(lambda it: torch.func.jvp(it, (x,), (tangent,)), "transform")
        self.assert_falls_back(lambda it: torch.func.jacfwd(it)(x), "transform")
        self.assert_falls_back(lambda it: compiled(lambda: torch.func.jvp(it, (x,), (tangent,)))(), "transform")

    def test_run_refuses_a_tangent(self) -> None:
        def run(x: torch.Tensor) -> torch.Tensor:
            return gain.run({"x": x, "weight": self.original.linear.weight}, {"m": 4})["y"]

        with self.assertRaisesRegex(gain.UnsupportedError, "no derivative"):
            torch.func.jvp(run, (self.x,), (self.x,))

    def test_batches_and_reverse_derivatives(self) -> None:
        self.assert_falls_back(lambda it: torch.vmap(it)(torch.stack((self.x, -self.x))), "transform")
        self.assert_falls_back(lambda it: torch.func.grad(lambda x: it(x).sum())(self.x), "transform")

    def test_tracers(self) -> None:
        self.assert_falls_back(lambda it: torch.jit.trace(it, self.x, check_trace=False)(-self.x), "traced")
        self.assert_falls_back(lambda it: torch.fx.symbolic_trace(it)(self.x), "traced")
        self.assert_falls_back(lambda it: torch.jit.script(it)(self.x), "TorchScript")
        for strict in (True, False):
            self.assert_launches(lambda it: torch.export.export(it, (self.x,), strict=strict).module()(self.x))  # noqa: B023

    def test_modes_and_other_tensors(self) -> None:
        class Negating(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
                result = super().__torch_function__(function, types, arguments, named)
                return -result if function is torch.nn.functional.linear else result

        def flops(model: torch.nn.Module) -> int:
            with FlopCounterMode(display=False) as counter, mock.patch.dict(hooks._global_forward_hooks, clear=True):  # noqa: SIM117
                with mock.patch.dict(hooks._global_forward_pre_hooks, clear=True):
                    model(self.x)
            return counter.get_total_flops()

        hooks = torch.nn.modules.module
        self.assert_falls_back(flops, "mode")
        self.assert_falls_back(lambda it: it(self.x.as_subclass(Negating)), "subclass")
        self.assert_falls_back(lambda it: it(self.x.to_sparse()), "sparse")
        with torch.device("cpu"), torch.inference_mode():
            self.assert_launches(lambda it: it(self.x))


class Patches(Case):
    def assert_noticed(self, edit: Use, cause: str) -> None:
        """Also by a graph that was compiled before the edit."""

        def use(model: torch.nn.Module, wrap: Use) -> Any:
            call = wrap(model) if isinstance(model, gain.ModelNew) else model
            driver_calls(lambda: call(self.x))
            undo = edit(model)
            with undo or contextlib.nullcontext():
                return call(self.x)

        for wrap in (lambda it: it, compiled):
            with self.subTest(cause=cause, compiled=wrap is compiled):
                self.assert_falls_back(functools.partial(use, wrap=wrap), cause)

    def test_global_hooks(self) -> None:
        hooks = torch.nn.modules.module
        with hooks.register_module_forward_hook(lambda _, __, y: y + 1):
            self.assert_falls_back(lambda it: it(self.x), "global")
        with hooks.register_module_forward_pre_hook(lambda _, x: -x[0]):
            self.assert_falls_back(lambda it: it(self.x), "global")
        self.assert_launches(lambda it: it(self.x))

    def test_replaced_methods_and_settings(self) -> None:
        self.assert_noticed(lambda it: setattr(it.linear, "forward", torch.sin), "forward was replaced")
        # PyTorch 2.6 has no guard that tells one bound method from another.
        if torch.__version__ >= "2.7":
            negate = functools.partial(MethodType, lambda _, x: -x)
            self.assert_noticed(lambda it: setattr(it.linear, "forward", negate(it.linear)), "forward was replaced")
        self.assert_noticed(lambda it: setattr(it, "amplify", torch.sin), "amplify was replaced")
        self.assert_noticed(lambda _: mock.patch.object(torch.nn.Linear, "forward", lambda _, x: -x), "forward was")
        self.assert_noticed(lambda it: setattr(it, "gain", 3.0), "gain was changed")
        self.assert_noticed(lambda it: setattr(it, "gain", torch.arange(8)), "gain was changed")
        with mock.patch.object(torch.nn.Linear, "forward", lambda _, x: -x):
            self.assert_falls_back(lambda it: it(self.x), "forward was replaced")

    def test_a_model_that_has_run_is_freed_and_copied_like_any_other(self) -> None:
        model = self.fresh()
        driver_calls(lambda: model(self.x))  # noqa: F821
        self.assertFalse(hasattr(copy.deepcopy(model), "_tuned_snapshot"))
        weight = weakref.ref(model.linear.weight)
        del model
        self.assertIsNone(weight())

    def test_a_derived_class(self) -> None:
        def derived(model: torch.nn.Module) -> Any:
            return self.fresh(type("Derived", (type(model),), {"amplify": lambda _, x: -x}))(self.x)

        self.assert_falls_back(derived, "amplify was replaced")

    def test_what_changes_nothing_still_launches(self) -> None:
        def wrapped(model: torch.nn.Module) -> Any:
            model.forward = functools.partial(model.forward)
            model.register_forward_hook(lambda *_: None)
            model.note = "mine"
            return model(self.x)

        self.assert_launches(wrapped)
        self.assert_launches(lambda it: it.train()(self.x))
        self.assert_launches(lambda it: copy.deepcopy(it)(self.x))
        self.assert_launches(lambda it: pickle.loads(pickle.dumps(it))(self.x))


class Gradients(Case):
    """The launch is played here, so that its result can be used."""

    def setUp(self) -> None:
        super().setUp()
        self.enterContext(torch.enable_grad())
        self.launch = self.enterContext(mock.patch.object(gain._Launcher, "__call__", side_effect=self.compute))
        self.x.requires_grad_()

    def compute(self, inputs: list[torch.Tensor], *_: Any) -> list[torch.Tensor]:
        weight, x = (it.detach() for it in inputs)
        return [2 * x @ weight.T]

    def assert_as_pytorch(self, use: Use, launches: int = 1) -> None:
        self.launch.reset_mock()
        torch.testing.assert_close(use(self.fresh().train()), use(self.fresh(gain.Model).train()))
        self.assertEqual(self.launch.call_count, launches)

    def gradients(self, model: torch.nn.Module, y: torch.Tensor, **options: Any) -> Any:
        return torch.autograd.grad(y.sin().sum(), (self.x, model.linear.weight), **options)

    def test_first_and_second_derivatives(self) -> None:
        self.assert_as_pytorch(lambda it: self.gradients(it, it(self.x).relu_()))
        self.assert_as_pytorch(lambda it: self.gradients(it, it(it(signal=self.x))), launches=2)
        self.assert_as_pytorch(lambda it: self.gradients(it, self.gradients(it, it(self.x), create_graph=True)[0]))
        self.assert_as_pytorch(lambda it: it.requires_grad_(False)(self.x.detach()).requires_grad)

    def test_calls_share_their_weights_place_in_the_graph_until_those_change(self) -> None:
        def steps(model: torch.nn.Module) -> Any:
            weight, found = model.linear.weight, []
            for is_trained in (False, True, True):
                weight.requires_grad_(is_trained)
                first, second = model(self.x), model(self.x.cos())
                if is_trained and isinstance(model, gain.ModelNew):
                    self.assertIs(first.grad_fn.next_functions[0][0], second.grad_fn.next_functions[0][0])
                # This pass stops short of the weights, and must leave nothing for the next.
                found += torch.autograd.grad(first.sum(), self.x, retain_graph=True)
                (first * second).sum().backward()
                model(self.x).sum().backward()
                found.append(copy.deepcopy(weight.grad))
                weight.detach().mul_(2)
            return found

        self.assert_as_pytorch(steps, launches=9)

    def test_under_a_compiler_that_may_break_its_graph(self) -> None:
        def use(model: torch.nn.Module) -> Any:
            torch.compiler.reset()
            return self.gradients(model, torch.compile(lambda x: model(x.sin()) + 1, backend="aot_eager")(self.x))

        self.assert_as_pytorch(use)

    def test_a_hook_on_a_weight_runs_once(self) -> None:
        def hooked(model: torch.nn.Module) -> Any:
            model.linear.weight.register_hook(lambda it: 3 * it)
            model(self.x).sum().backward()
            return model.linear.weight.grad

        self.assert_as_pytorch(hooked)

    def test_the_backward_pass_is_of_the_model_as_it_was_called(self) -> None:
        def edited(model: torch.nn.Module) -> Any:
            y, weight = model(self.x), model.linear.weight
            model.gain, model.linear = 5.0, torch.nn.Identity()
            return torch.autograd.grad(y.sum(), (self.x, weight))

        self.assert_as_pytorch(edited)
        model = self.fresh()
        y = model(self.x)
        model.linear.weight.detach().add_(1)
        self.assertRaisesRegex(RuntimeError, "inplace", y.sum().backward)

    def test_what_a_recomputation_would_miss_falls_back(self) -> None:
        def hooked(model: torch.nn.Module) -> Any:
            model(self.x)
            self.launch.reset_mock()
            model.linear.register_full_backward_hook(lambda _, gradients, __: (-gradients[0],))
            return self.gradients(model, model(self.x))

        with warnings.catch_warnings(action="ignore"):
            self.assert_as_pytorch(hooked, launches=0)
            self.assert_as_pytorch(lambda it: self.gradients(it, compiled(it)(self.x)), launches=0)


def noisy(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    return x + layer.training


class Modes(unittest.TestCase):
    def test_which_layers_depend_on_training(self) -> None:
        class Asking(torch.nn.Module):
            @torch.no_grad()
            def forward(self, x: torch.Tensor) -> torch.Tensor:
                return noisy(self, x)

        nn, model = torch.nn, gain.Model()
        plain = [
            nn.Linear(1, 1),
            nn.Conv2d(1, 1, 1),
            nn.LayerNorm(1),
            nn.Dropout(0),
            nn.LSTM(1, 1),
            nn.InstanceNorm1d(1),
        ]
        modal = [nn.Dropout(0.1), nn.BatchNorm1d(1), nn.RReLU(), nn.MultiheadAttention(2, 1, dropout=0.5)]
        self.assertEqual(gain._modal_layers([model, *modal, *plain]), (1, 2, 3, 4))
        self.assertEqual(gain._modal_layers([model, plain[0], Asking()]), (0, 1, 2))


class Arguments(Case):
    def test_keywords(self) -> None:
        for wrap in (lambda it: it, compiled):
            self.assert_launches(lambda it: wrap(it)(signal=self.x))  # noqa: B023
            self.assert_falls_back(lambda it: wrap(it)(offset=1.0, signal=self.x), "arguments")  # noqa: B023
            self.assert_falls_back(lambda it: wrap(it)(self.x, 1.0), "arguments|TypeError")  # noqa: B023
        with self.assertRaisesRegex(TypeError, "'x'"), self.assertWarns(UserWarning):
            gain._warned.clear()
            self.fresh()(x=self.x)

    def test_other_shapes_when_compiled(self) -> None:
        for dynamic in (False, True):
            self.assert_launches(lambda it: compiled(it, dynamic=dynamic)(self.x))  # noqa: B023
            self.assert_falls_back(lambda it: compiled(it, dynamic=dynamic)(self.x[:3]), "no variant")  # noqa: B023
        self.assert_falls_back(lambda it: compiled(it)(self.x[:, None]), "another shape")

    def test_the_default_class_is_that_of_the_tensors(self) -> None:
        self.assertEqual(self.fresh().precision_class, "fp64")
        for precision in gain.PRECISIONS:
            self.assert_launches(lambda _: gain.ModelNew(precision=precision).eval()(self.x))  # noqa: B023


class FailedLoads(Case):
    def setUp(self) -> None:
        super().setUp()
        for cache in ("_library", "_tables", "_launcher"):
            self.enterContext(mock.patch.object(gain, cache, functools.cache(getattr(gain, cache).__wrapped__)))
        self.enterContext(mock.patch.object(gain, "_devices", {}))

    def assert_fails_to_load(self, cause: str) -> None:
        live = counter("live_objects")
        before = live.value
        self.assert_falls_back(lambda it: it(self.x), cause)
        self.assert_falls_back(lambda it: compiled(it)(self.x), cause)
        with self.assertRaisesRegex(gain.UnsupportedError, cause):
            gain.run({"x": self.x, "weight": self.original.linear.weight}, {"m": 4})
        self.assertEqual(live.value, before)

    def test_an_old_driver(self) -> None:
        with mock.patch.dict(os.environ, MOCK_DRIVER="11080"):
            self.assert_fails_to_load(r"needs a driver for CUDA 1\d.0 or later, and this one is for 11.8")

    def test_no_driver(self) -> None:
        with mock.patch.object(gain, "_DRIVER", "absent"):
            self.assert_falls_back(lambda it: it(self.x), "needs NVIDIA's driver: absent")

    def test_another_gpu(self) -> None:
        with mock.patch.dict(os.environ, MOCK_GPU="80 108 166912 A100"):
            self.assert_fails_to_load("not for A100")

    def test_another_card_of_the_architecture_loads(self) -> None:
        with mock.patch.dict(os.environ, MOCK_GPU="90 114 232448 H100 PCIe"):
            self.assert_launches(lambda it: it(self.x))
            self.assertEqual(gain.tuned_on("cpu"), "a typical H100")

    def test_a_cubin_that_the_driver_refuses(self) -> None:
        with mock.patch.object(gain, "_SYMBOLS_LABELS", ["absent"]):
            self.assert_fails_to_load("CUDA error 500")

    def test_a_lack_of_memory_is_not_remembered(self) -> None:
        with mock.patch.dict(os.environ, MOCK_LOAD_ERROR="2"):
            self.assert_fails_to_load("loading the kernels failed with CUDA error 2")
        self.assert_launches(lambda it: it(self.x))


unittest.main(argv=sys.argv[:1])
