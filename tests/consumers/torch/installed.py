"""Uses the installed package, on a machine with no GPU. PyTorch must find the back end by its name alone."""

import torch

model, x = torch.nn.Linear(4, 2), torch.randn(3, 4)
torch.testing.assert_close(torch.compile(model, backend="tunefork")(x), model(x))

import tunefork  # noqa: E402

assert "it has no CUDA tensor" in tunefork.explain()
torch.testing.assert_close(tunefork.optimize(model, (x,))(x), model(x))
