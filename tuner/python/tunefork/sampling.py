"""Runs a model's constructor and get_inputs in little memory, and learns how each tensor's values are drawn.

Large tensors are made on the meta device. What is done to the elements of a random or large tensor is also done to a
small sample, which belongs to its storage and so to all its views."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

SAMPLE_COUNT = 1 << 14
# A tensor is real if it is no larger than a sample, or fits both of these.
_REAL_COUNT, _ALL_REAL_BYTES = 1 << 22, 256 << 20
_RANDOM_FILLS = (aten.uniform_, aten.normal_, aten.random_, aten.bernoulli_, aten.exponential_, aten.log_normal_)
_FILLS = (*_RANDOM_FILLS, aten.fill_, aten.zero_)
_LIKES = (aten.rand_like, aten.randn_like, aten.randint_like, aten.zeros_like, aten.ones_like, aten.full_like)


class OnProcessor(TorchFunctionMode):
    """Lets code that asks for a GPU run without one."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return "cpu" if is_gpu or type(value) is int else value

        if function in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if function is torch.Tensor.type and getattr(args[-1], "is_cuda", None) is True:
            return args[0].to(args[-1].dtype)
        if function in (torch.Tensor.to, torch._C._nn._parse_to):
            args = [*map(moved, args[:2]), *args[2:]]
        return function(*args, **{key: moved(it) if key == "device" else it for key, it in (kwargs or {}).items()})


def _picked(tensor: torch.Tensor) -> torch.Tensor:
    places = torch.randint(tensor.numel(), (SAMPLE_COUNT,), generator=torch.Generator().manual_seed(0))
    return tensor.detach().reshape(-1)[places]


class Sampler(TorchDispatchMode):
    def __init__(self, all_real: bool = False) -> None:
        super().__init__()
        self.all_real, self.real_bytes, self.skipped_bytes = all_real, 0, 0
        # By storage. None stands for random values that have a structure, as a permutation has.
        self._samples: weakref.WeakKeyDictionary[Any, torch.Tensor | None] = weakref.WeakKeyDictionary()
        self._generator = torch.Generator().manual_seed(0)

    def is_random(self, tensor: torch.Tensor) -> bool:
        """Or too large to tell."""
        return tensor.is_meta or tensor.untyped_storage() in self._samples

    def tracked_sample(self, tensor: torch.Tensor) -> torch.Tensor | None:
        return self._samples.get(tensor.untyped_storage())

    def has_structure(self, tensor: torch.Tensor) -> bool:
        """Whether its values are random, but depend on each other, as those of unit vectors or sorted ones do."""
        return not tensor.is_meta and self.is_random(tensor) and self.tracked_sample(tensor) is None

    def sample(self, tensor: torch.Tensor) -> torch.Tensor:
        tracked = self.tracked_sample(tensor)
        if tracked is not None:
            return tracked
        return torch.zeros(SAMPLE_COUNT, dtype=tensor.dtype) if tensor.is_meta else _picked(tensor)

    def stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        """One without memory, which has a sample of its values."""
        empty = torch.empty_like(tensor, device="meta")
        self._samples[empty.untyped_storage()] = _picked(tensor).cpu()
        return empty

    @contextmanager
    def watching(self) -> Iterator[None]:
        truncate = torch.nn.init._no_grad_trunc_normal_

        # PyTorch leaves out meta tensors here, and reads the values of others.
        def truncate_sample(tensor: torch.Tensor, *arguments: Any, **named: Any) -> torch.Tensor:
            with _disable_current_modes():
                self._samples[tensor.untyped_storage()] = truncate(torch.empty(SAMPLE_COUNT), *arguments, **named)
                return truncate(tensor, *arguments, **named)

        with mock.patch.object(torch.nn.init, "_no_grad_trunc_normal_", truncate_sample), OnProcessor(), self:
            yield

    def _fits(self, sizes: Any, dtype: torch.dtype | None) -> bool:
        count = math.prod(sizes)
        size = count * (dtype or torch.float32).itemsize
        fits = count <= SAMPLE_COUNT or (count <= _REAL_COUNT and self.real_bytes + size <= _ALL_REAL_BYTES)
        self.real_bytes += size if fits else 0
        self.skipped_bytes += 0 if fits else size
        return fits or self.all_real

    def _shuffled(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.sample(tensor)[torch.randperm(SAMPLE_COUNT, generator=self._generator)]

    def _follow(self, op: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]) -> torch.Tensor | None:
        """The sample of the result of an operator that is no factory."""
        kind = op.overloadpacket
        kwargs = {key: value for key, value in kwargs.items() if key not in ("device", "memory_format")}
        if kind is aten.copy_:
            return self.tracked_sample(args[1]) if not args[0].is_meta else self.sample(args[1])
        if kind in (aten._to_copy, aten.clone):
            tracked = self.tracked_sample(args[0])
            return None if tracked is None else op(tracked, **kwargs)
        is_pointwise, large = torch.Tag.pointwise in op.tags, [it for it in operands if it.is_meta]
        if is_pointwise and not large and any(self.has_structure(it) for it in operands if it.dim()):
            return None
        if kind in _FILLS or kind in _LIKES or is_pointwise:
            if kind not in _RANDOM_FILLS and not any(
                it.is_meta or self.tracked_sample(it) is not None for it in operands
            ):
                return op(self._shuffled(args[0]), *args[1:], **kwargs) if kind in _LIKES else None
            args, kwargs = tree_map_only(torch.Tensor, lambda it: self._shuffled(it) if it.dim() or it.is_meta
                                         or kind in _RANDOM_FILLS else it.clone(), (args, kwargs))  # fmt: skip
            return op(*args, **kwargs)
        if large and kind is aten._softmax:
            return self.sample(args[0]).softmax(0) * (SAMPLE_COUNT / args[0].shape[args[1]])
        return self.sample(large[0]) if large else None

    def _make(self, op: Any, args: Any, kwargs: Any, at: int, is_random: bool) -> torch.Tensor:
        fits = self._fits(args[at], kwargs.get("dtype"))
        result = op(*args, **{**kwargs, "device": "cpu" if fits else "meta"})
        if is_random or (not fits and "empty" not in op.name()):
            sample = op(*args[:at], [SAMPLE_COUNT], *args[at + 1 :], **{**kwargs, "device": "cpu"})
            self._samples[result.untyped_storage()] = sample
        return result

    def __torch_dispatch__(self, op: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor)]
        names = [argument.name for argument in op._schema.arguments]
        draws = torch.Tag.nondeterministic_seeded in op.tags
        if not operands and "size" in names and "device" in names:
            return self._make(op, args, kwargs, names.index("size"), draws)
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if any(it.is_meta for it in operands):
            on_meta, named = tree_map_only(torch.Tensor, lambda it: it.to("meta"), (args, kwargs))
            result = op(*on_meta, **{**named, **({"device": "meta"} if "device" in named else {})})
            if op._schema.is_mutable and not kwargs.get("out", args[0]).is_meta:
                raise NotImplementedError("a small tensor is filled from one that is too large to be made")
        else:
            result = op(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.layout != torch.strided:
            raise NotImplementedError("sparse tensors are not covered; use a dense one, or index_add")
        if isinstance(result, torch.Tensor) and result.numel():
            self._record(op, args, kwargs, operands, result, draws)
        elif draws or any(map(self.is_random, operands)):
            tree_map_only(torch.Tensor, lambda it: self._samples.setdefault(it.untyped_storage(), None), result)
        return result

    def _record(
        self, op: Any, args: Any, kwargs: Any, operands: list[torch.Tensor], result: torch.Tensor, draws: bool
    ) -> None:
        storage = result.untyped_storage()
        overwrites = op.overloadpacket in (*_FILLS, *_LIKES, aten.copy_)
        is_random = draws or result.is_meta or any(map(self.is_random, operands[1:] if overwrites else operands))
        if op._schema.is_mutable and result.nbytes < storage.nbytes():
            # A change to a part, as to an embedding's padding row, leaves the rest as it was drawn.
            if is_random and storage not in self._samples:
                self._samples[storage] = self._follow(op, args, kwargs, operands) if result.is_meta else None
        elif is_random:
            self._samples[storage] = self._follow(op, args, kwargs, operands)
        else:
            self._samples.pop(storage, None)
