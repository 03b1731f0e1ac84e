"""Puts the exported ModelNew in the original's place, and checks it eagerly, compiled and in a CUDA graph."""

import warnings

import torch
from gemm_gelu import Model, ModelNew

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(label: str, result: torch.Tensor, original: Model, x: torch.Tensor) -> None:
    wanted = original(x.double())
    error = float(torch.dist(result, wanted) / wanted.norm())
    print(f"{label} on {DEVICE}: relative error {error:.2g}")
    assert error <= 5e-6


original = Model(1024, 512)
# With the usual weights, the model adds next to nothing to x.
torch.nn.init.uniform_(original.linear.weight, -1, 1)
model = ModelNew(1024, 512)
model.load_state_dict(original.state_dict())
original, model = original.to(DEVICE, torch.float64), model.to(DEVICE).eval()
x, untuned = torch.randn(128, 1024, device=DEVICE), torch.randn(77, 1024, device=DEVICE)

# On a GPU, falling back to PyTorch would be a failure.
warnings.filterwarnings("error" if DEVICE == "cuda" else "default", "ModelNew")
with torch.no_grad():
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    for label, run in (("eager", model), ("torch.compile", compiled)):
        check(f"{label}, tuned shape", run(x), original, x)
        check(f"{label}, another shape", run(untuned), original, untuned)
    check("by keyword", model(x=x), original, x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check("vmap, which falls back", torch.vmap(model)(x[None])[0], original, x)
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = model(x)
        x.normal_()
        graph.replay()
        check("CUDA graph", y, original, x)
