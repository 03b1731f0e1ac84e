"""Each rule and decomposition against PyTorch, by evaluating the graph that it makes. No kernel runs here."""

import json

from evaluator import disagreement
from support import Case

# The body of forward, its arguments, and the constructor.
CASES = {
    "recurrent": (
        "return self.a(x), self.b(x[0]), self.c(x), self.d(x, y), self.e(x[0]), self.f(x[0])",
        "torch.randn(3, 2, 4), torch.randn(4, 2, 3)",
        """
        self.a = nn.LSTM(4, 5, 2, bidirectional=True, batch_first=True)
        self.b, self.c = nn.RNN(4, 3, nonlinearity="relu", bias=False), nn.LSTM(4, 6, proj_size=2, bidirectional=True)
        self.d, self.e, self.f = nn.GRU(4, 3, 2, bidirectional=True), nn.LSTMCell(4, 2), nn.GRUCell(4, 2)
        """,
    ),
    "transformer": (
        """
        causal = self.a.generate_square_subsequent_mask(3)
        return self.a(x, x, tgt_mask=causal, src_key_padding_mask=y, memory_key_padding_mask=y)
        """,
        "torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])",
        "self.a = nn.Transformer(4, 2, 1, 1, 8, batch_first=True).eval()",
    ),
    "complex": (
        """
        z = torch.view_as_complex(x) * self.turns[:3].view(1, 3)
        z = torch.polar(x[..., 0], x[..., 1]) + (1j * x[..., 0]).exp() * z.conj() - 2
        return torch.view_as_real(z.T), z.sum(0).abs(), z.imag * self.scale
        """,
        "torch.randn(2, 3, 2)",
        "self.turns, self.scale = torch.polar(torch.ones(5), torch.arange(5.0)), torch.tensor(0.5)",
    ),
    "spectra": (
        """
        fft, grid = torch.fft, x.view(2, 6, 7)
        low = torch.zeros_like(fft.rfft2(grid))
        low[:, :2, :3] = torch.einsum("ixy,ioxy->oxy", fft.rfft2(grid, norm="ortho")[:, :2, :3], self.w)
        frames = torch.stft(x, 8, 3, window=y, return_complex=True)
        turned = fft.ifftn(grid * 1j, dim=(0, 2), norm="forward") / (self.w[0, 0, 0, 0] + 2)
        return (fft.irfft2(low, s=(6, 7)), frames.abs(), frames.angle().cos(), fft.fftshift(turned).imag,
                fft.irfft(fft.rfft(x, 1030) * fft.rfft(y, 1030).conj()), fft.hfft(x, 9), fft.fft(x, 521).real,
                torch.view_as_real(torch.where(x > 0, nn.functional.pad(fft.fft(x), (2, -2)), x) / y[0]))
        """,
        "torch.randn(2, 42), torch.randn(8)",
        "self.w = nn.Parameter(torch.randn(2, 2, 2, 3, dtype=torch.cfloat))",
    ),
    "bits": (
        "return x & 15, x >> 4, x << 3, ~x, x ^ x.flip(0), y & 0xF0, y << 28 >> 28, y >> (x & 7), ~y, y.char() | -77",
        "torch.randint(256, (9,), dtype=torch.uint8), torch.randint(-128, 128, (9,)).int()",
    ),
    "pools": (
        """
        F = nn.functional
        kept, places = F.max_pool2d(x, 2, return_indices=True)
        return (F.max_unpool2d(kept, places, 2, output_size=(6, 7)),
                F.max_pool3d(x, (1, 3, 2), 2, (0, 1, 1), 2, True, True), F.adaptive_max_pool2d(x, (4, 3), True),
                F.adaptive_max_pool1d(x[0], 7), F.avg_pool2d(x, 3, 2, 1, divisor_override=5))
        """,
        "torch.randn(1, 2, 6, 7)",
    ),
    "orders": (
        """
        edges = torch.tensor([-1.0, 0.0, 0.5])
        return (x.cummax(1), x.floor().cummin(0), x.median(), x.median(1), x.kthvalue(2, 0, True),
                torch.bucketize(x, edges), torch.searchsorted(edges, x.round(), right=True),
                torch.isin(y, y[:1] + 1), x.sqrt().fmax(x), x.take(y), x.copysign(x.flip(0)), x.hypot(x[0]),
                x.logcumsumexp(1), torch.triu_indices(5, 4, 1), torch.tril_indices(5, 3, -1))
        """,
        "torch.randn(4, 5), torch.tensor([0, 1, 1, 3])",
    ),
    "writes": (
        """
        a, b = x.clone(), x.clone()
        a.diagonal(1).mul_(2)
        b.fill_diagonal_(7)
        return (a, b, x.masked_scatter(x > 0, x.T), x.scatter_reduce(0, y, x, "mean", include_self=False),
                torch.where(x > 0, x, float("nan")), nn.functional.one_hot(y, 4))
        """,
        "torch.randn(4, 5), torch.randint(4, (3, 5))",
    ),
    "fixed masks": (
        "return x[~torch.eye(4, dtype=bool)].view(4, 3, 2), x[..., 0][torch.ones(4, 4).fill_diagonal_(0).tril() > 0]",
        "torch.randn(4, 4, 2)",
    ),
    "resampling": (
        """
        F = nn.functional
        return (F.interpolate(x[0], (3, 11), mode="bilinear", antialias=True), F.interpolate(x, scale_factor=(1, 2, 3)),
                F.interpolate(x[0], scale_factor=0.6, mode="bicubic", antialias=True), F.interpolate(x[0], (4, 9)),
                F.grid_sample(x, y, align_corners=True), F.grid_sample(x, y, "nearest", "reflection", False))
        """,
        "torch.randn(1, 2, 3, 8, 7), torch.randn(1, 2, 3, 2, 3)",
    ),
    "bags": (
        """
        F, starts = nn.functional, torch.tensor([0, 2, 2, 5, 8])
        return (F.embedding_bag(y, x, mode="max"), F.embedding_bag(y.flatten(), x, starts[:4], mode="max"),
                F.embedding_bag(y.flatten(), x, starts, padding_idx=1, include_last_offset=True),
                x.scatter_reduce(0, y, -x, "amin"), x.index_reduce(1, y[0], x[:, :4], "amax", include_self=False),
                y.scatter_reduce(1, y, -y, "amin", include_self=False), y.scatter_reduce(1, y, y + 1, "mean"),
                x.repeat_interleave(starts[:4], 0, output_size=9), x[y - 4, y[:1] - 5], F.pdist(x), F.rrelu(x))
        """,
        "torch.randn(4, 5), torch.randint(4, (2, 4))",
    ),
    "experts": (
        """
        counts = torch.histc(y, 5, -1, 3)
        ends = counts.cumsum(0).int()
        products = torch.ops.transformers.grouped_mm_fallback
        return counts, products(x, self.w, ends), products(x[:3], self.w, ends.clamp(max=3))
        """,
        "torch.randn(23, 4), torch.randn(23)",
        """
        self.w = nn.Parameter(torch.randn(5, 4, 3))
        @torch.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
        def products(x: torch.Tensor, w: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
            return torch.cat([*map(torch.mm, x.tensor_split(ends.tolist()), [*w, 0 * w[0]])])
        products.register_fake(lambda x, w, _: x.new_empty(len(x), 3))
        """,
    ),
    "quantized": (
        """
        wide = x * torch.arange(-16, 24).exp2()
        return (wide.to(torch.float8_e4m3fn).float(), wide.to(torch.float8_e5m2).float(), torch._int_mm(y, y.T),
                torch.fake_quantize_per_tensor_affine(x, 0.125, 3, 0, 15))
        """,
        "torch.randn(2, 40), torch.randint(-128, 128, (4, 8), dtype=torch.int8)",
    ),
    "products": (
        "return self.a(x, y), self.b(x), torch.cdist(x, y, 1), x[0].addbmm(y, y.mT @ y, beta=2), x.dist(y)",
        "torch.randn(2, 4, 3), torch.randn(2, 4, 3)",
        """
        self.a = nn.Bilinear(3, 3, 5)
        self.b = nn.utils.parametrizations.spectral_norm(nn.Conv1d(4, 2, 3, padding=1, padding_mode="circular"))
        """,
    ),
}


class Operators(Case):
    def test_graphs_agree_with_pytorch(self) -> None:
        for name, case in CASES.items():
            with self.subTest(name):
                self.imported(self.write_model(*case))
                self.assertLess(disagreement(self.folder), 1e-12)
                self.run_tune("check", "--space", "model.lua")

    def test_a_fixed_mask_gives_way_only_to_what_has_the_same_effect(self) -> None:
        forward = """
            row, column = torch.arange(3)[:, None], torch.arange(5)
            hidden = torch.full((3, 5), -torch.inf).triu(1)
            masks = row >= 0, row >= column, hidden, row + 2 >= column, hidden + 1, hidden.exp(), y[0, :, 0] > 0
            return [nn.functional.scaled_dot_product_attention(x, y, y, it) for it in masks]
        """
        self.imported(self.write_model(forward, "torch.randn(2, 3, 4), torch.randn(2, 5, 4)"))
        self.assertLess(disagreement(self.folder), 1e-12)
        nodes = json.loads((self.folder / "model.graph.json").read_text())["nodes"]
        options = [it["args"][3] for it in nodes if it["op"] == "attention"]
        self.assertEqual([it["causal"] for it in options], [False, True, True, *[False] * 4])
        self.assertEqual(["mask" in it for it in options], [*[False] * 3, *[True] * 4])

    def test_a_wrong_graph_disagrees(self) -> None:
        self.imported(self.write_model("return x.sin()"))
        graph = self.folder / "model.graph.json"
        graph.write_text(graph.read_text().replace('"sin"', '"tanh"'))
        self.assertGreater(disagreement(self.folder), 0.01)
