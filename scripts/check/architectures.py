#!/usr/bin/env python3
"""Runs well-known architectures of transformers on tuned kernels, as their users call them, and compares with PyTorch.

Needs a GPU and the package, installed or on PYTHONPATH, and no network: the weights are random. The exit status
is 1 if an answer differs, or if any part of a model stays with PyTorch for another reason than speed."""

import argparse
import copy
import functools
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

import tunefork
from tunefork import backend

# As many times as far from the answer in float64 as PyTorch's own, or as the type's rounding.
MOST_ERROR_RATIO = 4
PROMPT_TOKENS, NEW_TOKENS, CACHE_TOKENS = 40, 16, 128
Call = Callable[[torch.nn.Module], torch.Tensor]


def configurations(layers: int, is_tiny: bool) -> dict[str, tuple[Any, Any]]:
    """The defaults are the sizes of ResNet-50, BERT, ViT-B/16 and GPT-2."""
    narrow = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48, "vocab_size": 64} if is_tiny else {}
    stages = {"depths": [1], "hidden_sizes": [16], "embedding_size": 8} if is_tiny else {"depths": [layers] * 4}
    smollm2 = {"hidden_size": 576, "num_attention_heads": 9, "intermediate_size": 1536, "vocab_size": 49152}
    sizes = {"num_hidden_layers": layers, **narrow}
    images = {"image_size": 32 if is_tiny else 224, "num_labels": 10 if is_tiny else 1000}
    return {
        "resnet": (hf.AutoModelForImageClassification, hf.ResNetConfig(**stages, **images)),
        "vit": (hf.AutoModelForImageClassification, hf.ViTConfig(**sizes, **images)),
        "bert": (hf.AutoModelForMaskedLM, hf.BertConfig(**sizes)),
        "gpt2": (hf.AutoModelForCausalLM, hf.GPT2Config(**sizes)),
        "smollm2": (
            hf.AutoModelForCausalLM,
            hf.LlamaConfig(**smollm2 | sizes, num_key_value_heads=1 if is_tiny else 3, tie_word_embeddings=True),
        ),
    }


def example(model: Any) -> dict[str, torch.Tensor]:
    if model.main_input_name == "pixel_values":
        side = model.config.image_size
        return {"pixel_values": torch.randn(2, 3, side, side, device=model.device, dtype=model.dtype)}
    count, length = (1, PROMPT_TOKENS) if model.can_generate() else (2, min(128, model.config.hidden_size))
    tokens = torch.randint(3, model.config.vocab_size, (count, length), device=model.device)
    mask = torch.ones_like(tokens)
    mask[1:, length // 3 :] = 0
    return {"input_ids": tokens, "attention_mask": mask}


def logits(inputs: dict[str, torch.Tensor], model: Any) -> torch.Tensor:
    if not model.can_generate():
        return model(
            **{name: it.to(model.dtype) if it.is_floating_point() else it for name, it in inputs.items()}
        ).logits
    # Rounding may change the likeliest token, and with it all later logits. So the tokens are given.
    found = model.generate(
        **inputs,
        max_new_tokens=NEW_TOKENS,
        prefix_allowed_tokens_fn=lambda _, tokens: [3 + len(tokens)],
        cache_implementation="static",
        max_cache_len=CACHE_TOKENS,
        disable_compile=model.generation_config.compile_config is None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(found.logits)


def span_ms(call: Call, model: torch.nn.Module) -> float:
    spans = []
    for _ in range(5):
        start = time.perf_counter()
        call(model).flatten()[0].item()
        spans.append(1e3 * (time.perf_counter() - start))
    return statistics.median(spans)


@torch.no_grad()
def check(name: str, model: Any, limit: str) -> bool:
    inputs, start = example(model), time.perf_counter()
    call = functools.partial(logits, inputs)
    if model.can_generate():
        fast = copy.deepcopy(model)
        fast.generation_config.compile_config = hf.CompileConfig(backend="tunefork", mode=None, options={"time": limit})
        call(fast)
    else:
        fast = tunefork.optimize(model, inputs, time=limit)
    tuning_s, exact = time.perf_counter() - start, call(copy.deepcopy(model).double())
    own, usual = (float((call(it) - exact).norm() / exact.norm()) for it in (fast, model))
    account = tunefork.explain(fast)
    backend.compiled_graphs.clear()
    print(f"{name} in {model.dtype}: tuned in {tuning_s:.0f} s; error {own:.1e}, where PyTorch's is {usual:.1e}")
    print(f"{span_ms(call, fast):.2f} ms, where PyTorch takes {span_ms(call, model):.2f} ms\n{account}", flush=True)
    is_whole = "graph of" in account and not re.search(
        r"^  PyTorch (?!.*(kernels take|less time))", account, re.MULTILINE
    )
    return is_whole and own <= MOST_ERROR_RATIO * max(usual, torch.finfo(model.dtype).eps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of resnet, vit, bert, gpt2 and smollm2; all by default")
    parser.add_argument("--layers", type=int, default=2, help="or blocks in each of ResNet's stages")
    parser.add_argument("--tiny", action="store_true", help="with narrow layers")
    parser.add_argument("--type", choices=("float32", "float16", "bfloat16"), default="float32")
    parser.add_argument("--time", default="1m", help="for each graph")
    arguments = parser.parse_args()
    hf.logging.set_verbosity_error()
    known, failed = configurations(arguments.layers, arguments.tiny), []
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no architecture is named {', '.join(sorted(unknown))}")
    for name in arguments.names or known:
        torch.manual_seed(0)
        kind, configuration = known[name]
        model = kind.from_config(configuration, dtype=getattr(torch, arguments.type)).to(backend.DEVICE_TYPE).eval()
        failed += [] if check(name, model, arguments.time) else [name]
    print(f"FAILED: {', '.join(failed)}" if failed else "all agree")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
