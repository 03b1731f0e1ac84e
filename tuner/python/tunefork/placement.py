"""Decides, for one graph at one set of sizes, which segments run on tuned kernels and which stay with PyTorch."""

import contextlib
import fcntl
import functools
import itertools
import json
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from tunefork import program, tuning
from tunefork.errors import ModelError
from tunefork.kernels import MODULE, Kernels
from tunefork.segment_import import import_segment, uncovered
from tunefork.segments import FixedGraph, Segment, digest, is_member, is_view, name_of
from tunefork.settings import Deadline, Settings, say, store_folder, tf32_switches

# What PyTorch gives to cuBLAS and cuDNN.
_LIBRARY_CALL = re.compile(r"conv(\d|_|olution)|linear|matmul|mm$|attention|transformer|einsum|lstm|gru|rnn_")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# Of the time. The rest is for what lies between the library calls of a segment that loses.
_WHOLE_SHARE = 0.9
_LEAST_TUNING_S = 4
# A call of the kernels takes the host this long.
_LEAST_SPAN_US = 10
# A smaller gain may be noise.
_LEAST_GAIN = 1.02


@dataclass
class Verdict:
    """On a run of the graph's operators. They run on kernels if there is no reason against."""

    first: int
    count: int
    reason: str = ""
    pytorch_us: float = 0
    tuned_us: float = 0


@functools.cache
def _version() -> str:
    """Two installations from git may have one number, and yet not read each other's modules."""
    number = subprocess.run([program.path(), "--version"], capture_output=True, text=True, check=True).stdout
    return digest((number, [it.read_bytes() for it in sorted(Path(__file__).parent.rglob("*.py"))]))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Processes that share a store take turns, so the second finds the first one's results."""
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another process, which is tuning the same operators")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _examples(
    graph: FixedGraph, segments: Sequence[Segment], arguments: Sequence[Any]
) -> dict[str, list[torch.Tensor]]:
    """By key, the inputs that each segment meets when the graph runs on copies of its arguments."""
    examples = {}

    def recording(segment: Segment) -> Callable[..., Any]:
        def record(*inputs: torch.Tensor) -> Any:
            examples[segment.key] = [it if isinstance(it, torch.nn.Parameter) else it.clone() for it in inputs]
            return segment.in_pytorch()(*inputs)

        return record

    def copied(given: Any) -> Any:
        if isinstance(given, torch.nn.Parameter):
            return torch.nn.Parameter(given.clone(), requires_grad=False)
        return given.clone() if isinstance(given, torch.Tensor) else given

    graph.replaced({it: recording(it) for it in segments})(*map(copied, arguments))
    return examples


class Placement:
    def __init__(self, graph: FixedGraph, settings: Settings) -> None:
        self.graph, self.settings, self.store = graph, settings, store_folder()
        machine = (_version(), torch.__version__, torch.cuda.get_device_name(graph.device))
        self.context = (machine, settings.precision or tf32_switches(), torch.get_default_dtype())
        self.path = self.store / f"{digest((self.context, graph.key()))}.json"
        self.verdicts: list[Verdict] = []
        # By the first operator of their segment.
        self.kernels: dict[int, Kernels] = {}
        self.is_lasting, self.lacked_time = True, False
        # False once a search has lost, or found nothing, only because it was cut short.
        self.is_final = True

    def _folder(self, segment: Segment) -> Path:
        return self.store / digest((self.context, segment.key))

    def _segment(self, verdict: Verdict) -> Segment:
        return Segment(self.graph, self.graph.operators[verdict.first : verdict.first + verdict.count])

    def _verdict(self, nodes: Sequence[Node], reason: str = "") -> Verdict:
        return Verdict(self.graph.operators.index(nodes[0]), len(nodes), reason)

    def _load_kernels(self) -> None:
        segments = {it.first: self._segment(it) for it in self.verdicts if not it.reason}
        self.kernels = {first: Kernels(it, self._folder(it)) for first, it in segments.items()}

    def load(self) -> bool:
        """False unless it was tuned for at least as long as is asked now. A damaged store is as good as none."""
        try:
            stored = json.loads(self.path.read_text("utf-8"))
            self.verdicts = [Verdict(**it) for it in stored["verdicts"]]
            self._load_kernels()
        except Exception:
            self.verdicts, self.kernels = [], {}
            return False
        return stored["time_s"] >= self.settings.time_s

    def function(self, fixed: Mapping[int, torch.Tensor] = {}) -> Callable[..., Any]:
        """`fixed` has, by position, the arguments that are the same in all calls but for their values. Calls leave them
        out."""
        if not self.kernels and not fixed:
            return self.graph.module.forward
        sources, functions = {self.graph.sources[i]: it for i, it in fixed.items()}, {}
        for verdict in self.verdicts:
            if not verdict.reason:
                segment = self._segment(verdict)
                own = {i: sources[node] for i, node in enumerate(segment.inputs) if node in sources}
                functions[segment] = self.kernels[verdict.first].function(own)
        return self.graph.replaced(functions, sources)

    def tune(self, arguments: Sequence[Any], deadline: Deadline) -> None:
        with _locked(self.path.with_suffix(".lock")):
            if self.load():
                return
            devices = [self.graph.device] if self.graph.device.type == "cuda" else []
            with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices):
                self._decide(arguments, deadline)
            self.verdicts.sort(key=lambda it: it.first)
            self._load_kernels()
            # Without kernels to start on, the next process had better go on with the search.
            if self.is_lasting and self.is_final and (self.kernels or not self.lacked_time):
                stored = {"time_s": self.settings.time_s, "verdicts": [asdict(it) for it in self.verdicts]}
                self.path.with_suffix(".draft").write_text(json.dumps(stored), "utf-8")
                self.path.with_suffix(".draft").replace(self.path)

    def _decide(self, arguments: Sequence[Any], deadline: Deadline) -> None:
        graph = self.graph
        self.verdicts = [self._verdict([node], reason) for node, reason in graph.refusals.items()]
        waiting = graph.segments(graph.operators, graph.refusals)
        _, in_products, in_recurrences = tf32_switches()
        if in_products != in_recurrences and not self.settings.precision:
            waiting = [piece for it in waiting for piece in _parted_at_recurrences(it)]
        while waiting:
            waiting = self._round(waiting, arguments, deadline)

    def _round(self, segments: list[Segment], arguments: Sequence[Any], whole: Deadline) -> list[Segment]:
        """Gives each a verdict, or returns it in smaller pieces. Equal segments are tuned once, the costliest first."""
        groups: dict[str, list[Segment]] = {}
        for segment in segments:
            groups.setdefault(segment.key, []).append(segment)
        firsts = [group[0] for group in groups.values()]
        examples = _examples(self.graph, firsts, arguments)
        spans_us = {it.key: tuning.spans_us([it.in_pytorch()], examples[it.key], self.graph.device)[0] for it in firsts}
        costs_us = {key: (spans_us[key] > _LEAST_SPAN_US) * spans_us[key] * len(groups[key]) for key in groups}
        deadline = whole.share(_WHOLE_SHARE if any(map(_library_calls, firsts)) else 1)
        pieces = []
        for key in sorted(groups, key=lambda it: -costs_us[it]):
            share_s = deadline.left_s * costs_us[key] / (sum(costs_us.values()) or 1)
            own = Deadline(min(deadline.left_s, max(share_s, 2 * _LEAST_TUNING_S)))
            is_worthwhile = costs_us.pop(key) > 0
            verdict, left_out = self._try(groups[key][0], examples.pop(key), own, is_worthwhile)
            for segment in groups[key]:
                nodes = {segment.nodes[i]: reason for i, reason in left_out.items()}
                self.verdicts += [self._verdict([node], reason) for node, reason in nodes.items()]
                if nodes:
                    pieces += self.graph.segments(segment.nodes, nodes)
                else:
                    self.verdicts.append(replace(verdict, first=self.graph.operators.index(segment.nodes[0])))
        return pieces

    def _try(
        self, segment: Segment, inputs: list[torch.Tensor], deadline: Deadline, is_worthwhile: bool
    ) -> tuple[Verdict, dict[int, str]]:
        """Its verdict, and the operators without which the rest is worth another try, with the reasons."""
        verdict = self._verdict(segment.nodes)
        if not is_worthwhile:
            return replace(verdict, reason="PyTorch takes less time than a call of kernels would"), {}
        if deadline.left_s < _LEAST_TUNING_S:
            self.lacked_time = True
            return replace(verdict, reason="there was no time left for it"), {}
        try:
            self._contest(segment, inputs, deadline, verdict)
            return verdict, {}
        except ModelError as error:
            verdict.reason = str(error)
            self.lacked_time |= isinstance(error, tuning.OutOfTimeError)
            self.is_final &= not (isinstance(error, tuning.OutOfTimeError) and _library_calls(segment))
            if error.uncovered:
                return verdict, _uncovered(segment, deadline)
        except (tuning.PassingError, RuntimeError, OSError) as error:
            verdict.reason, self.is_lasting = str(error).partition("\n")[0], False
        say(f"  left to PyTorch: {verdict.reason}")
        reason = f"with the operators round it, {verdict.reason}"
        return verdict, dict.fromkeys(_library_calls(segment) if self.is_lasting else (), reason)

    def _contest(self, segment: Segment, inputs: list[torch.Tensor], deadline: Deadline, verdict: Verdict) -> None:
        folder, device = self._folder(segment), self.graph.device
        with _locked(folder.with_suffix(".lock")):
            precision = import_segment(segment, inputs, self.settings.precision, folder)
            if deadline.left_s < 1:
                raise tuning.OutOfTimeError("importing it took all its time")
            say(f"tuning {describe(segment.nodes)} for at most {deadline.left_s:.0f} s")
            has_ended = tuning.tune(folder, device, precision, deadline)
            kernels = Kernels(segment, folder)
            try:
                tuning.check_answers(kernels, inputs)
            except ModelError:
                # Another graph's verdict may name this segment too.
                (folder / MODULE).unlink()
                raise
        functions = [kernels.in_pytorch, kernels.function()]
        with tuning.turn_on(device):
            verdict.pytorch_us, verdict.tuned_us = tuning.spans_us(functions, inputs, device)
        if kernels.objection:
            raise tuning.PassingError(kernels.objection)
        figures = f"{verdict.tuned_us:.0f} µs, where PyTorch takes {verdict.pytorch_us:.0f} µs"
        if verdict.tuned_us * _LEAST_GAIN > verdict.pytorch_us:
            self.is_final &= has_ended
            raise ModelError(f"the kernels take {figures}" + ("" if has_ended else ", but the search was cut short"))
        say(f"  {figures}")


def _library_calls(segment: Segment) -> list[int]:
    """None where there is nothing else."""
    working = [node for node in segment.nodes if not is_view(node)]
    calls = [i for i, node in enumerate(segment.nodes) if _LIBRARY_CALL.search(name_of(node))]
    return calls if len(calls) < len(working) else []


def _parted_at_recurrences(segment: Segment) -> list[Segment]:
    """So that recurrent layers and other products can each have their own precision class."""
    calls = [(i, it in _RECURRENT) for i, it in enumerate(map(name_of, segment.nodes)) if _LIBRARY_CALL.search(it)]
    cuts = [i for (_, was_recurrent), (i, is_recurrent) in itertools.pairwise(calls) if was_recurrent != is_recurrent]
    return [Segment(segment.graph, segment.nodes[a:b]) for a, b in itertools.pairwise([0, *cuts, None])]


def _uncovered(segment: Segment, deadline: Deadline) -> dict[int, str]:
    """Operators that differ only in their tensors' sizes are asked about once."""
    answers: dict[str, str | None] = {}
    found = {}
    for i, node in enumerate(segment.nodes):
        operands = torch.fx.map_arg((node.args, node.kwargs), lambda it: [form.dtype for form in it.meta["layouts"]])
        kind = repr((node.target, operands))
        if kind not in answers and not is_member(node) and deadline.left_s:
            answers[kind] = uncovered(segment, node)
        if reason := answers.get(kind):
            found[i] = reason
    return found


def describe(nodes: Sequence[Node]) -> str:
    names = list(dict.fromkeys(name_of(it) for it in nodes if not is_view(it) and not is_member(it)))
    listed = ", ".join([*names[:4], "..."] if len(names) > 5 else names or [name_of(nodes[0])])
    return listed if len(nodes) == 1 else f"{len(nodes)} operators ({listed})"
