"""Samples for each reader. All of a table's samples run in one plan, at two sizes."""

import pytest
import torch
import torch.nn.functional as F
from support.networks import Wired, assert_same, check, left_out, planned
from torch import nn

import dnnl_ops

# `x` is [batch, length, 8], `ids` and `mask` are [batch, length], and `w` is a weight of [8, 8].
SAMPLES = {
    "elementwise": """
        x.exp() + x.abs().log() - x.abs().sqrt() * (x * x + 1).rsqrt() / (x.abs() + 1).reciprocal()
        x.erf() + x.sin() + x.cos() + F.softplus(x, 2, 1) + x.neg()
        x**2 + x**3 + x.abs() ** 0.5 + x.abs() ** 1.3 + 2**x
        torch.add(x, x.tanh(), alpha=0.5) + (1 - x) + torch.sub(x, 2, alpha=3)
        x.clamp(min=0.1) + x.clamp_max(0.2) + x.clamp(x[:1], x[:1] + 1) + torch.minimum(x, -x)
        F.glu(x)
        x.maximum(w[0]) + torch.addcmul(x, w[0], x, value=2)
        x * x.shape[1] + ids[..., None] / 3 + mask[..., None] * 2.5
        (ids - 4) // 3 + (ids - 4) % 3 + torch.div(ids - 4, 3, rounding_mode="trunc")
        (-ids).abs().clamp(2, 5)
        (ids > 2) & (ids <= 6) | ~mask | (ids == 0).logical_and(ids != 1) | (ids < 1.5)
        torch.where(mask[..., None], x, 0.5) + x.masked_fill(ids[..., None] >= 4, -3) + x.isnan()
        ids.int() * 3 + ids.to(torch.uint8) + mask.int()
        torch.arange(x.shape[1]) * 2 + torch.arange(3, 3 + 2 * x.shape[1], 2) + torch.ones_like(ids)
        torch.full((x.shape[1], 8), 2.0) + x.new_zeros(8) + torch.tensor([1.0, 2] * 4) + x
        (x @ x.mT).tril(1) + (x @ x.mT).triu(-1)
    """,
    "views": """
        x.transpose(0, 1).reshape(-1, 4) + 1
        x[:, -1] + x[:, -3:].sum(1) + x[:, 1::2].sum(1) + x[-1, 0]
        x.unflatten(2, (2, 4)).permute(2, 0, 3, 1).flatten(1) * 2
        sum(x.unbind(2)) + x.split([3, 5], 2)[1][..., 0] + x.chunk(4, 2)[3].sum(2)
        x[:, None].expand(-1, 3, -1, -1).squeeze(1) + x.repeat(1, 1, 3).view(len(x), 3, -1, 8)
        torch.stack([x, -x], 2).roll((1, -3), (2, 3))
        F.pixel_unshuffle(x.unflatten(2, (2, 4)), 2) + 1
        torch.cat([ids, ids[:, :2] + 1], 1)
        F.pad(x, (1, -2, 2, 0), value=3) + F.pad(mask, (1, 1))[..., None]
    """,
    "lookups": """
        F.embedding(ids, w) + w[ids - 8] + w[:, ids].movedim(0, -1) + F.embedding(ids.int(), w.t())
        x.gather(2, ids[..., None]) + x.gather(1, ids[:, :1, None] % 3)
        x.index_select(2, ids[0]) + x[..., ids[0]]
        x[torch.arange(len(x)), ids[:, 0] % 3]
        x[:, :, None][ids[:, 0] % 1, :, ids[:, 1] % 1]
    """,
    "reductions": """
        x.sum() + x.mean() + x.max() + x.min() + x.sum((0, 2)).mean()
        x.mean(1) + x.amax(1) + x.amin((0, 1)) + x.var(1) + x.var(1, correction=0) + x.norm(dim=1)
        x.max(1)[0] + x.min(1, keepdim=True).values[:, 0] + x.std(1)
        mask.sum(1) + mask.any(1) + mask.all(1) + ids.amax(1) + ids.int().sum(1)
        x.cumsum(1) + mask.cumsum(1)[..., None] + F.normalize(x, dim=2)
        x.softmax(1) + x.log_softmax(2) + F.rms_norm(x, (8,), w[0])
        F.layer_norm(x.unflatten(2, (2, 4)), (2, 4)).flatten(2)
    """,
    "products": """
        x @ w + F.linear(x, w, w[0]) + torch.addmm(w[1], x.flatten(0, 1), w).view(x.shape)
        torch.baddbmm(x[..., :1], x, x.mT, alpha=0.5) + torch.einsum("bik,bjk->bij", x, x)
        F.linear(x, x[0]) + (w @ x.mT).sum(1, keepdim=True)
        F.conv1d(x.mT, w[..., None].repeat(1, 1, 2), padding="same") + F.avg_pool1d(x.mT, 3, 1, 1)
        F.interpolate(x.mT, scale_factor=2.0, mode="linear") + F.interpolate(x.mT, scale_factor=2.0)
        F.adaptive_max_pool2d(x[:, None], 2) + F.adaptive_avg_pool2d(x[:, None], 2)
    """,
    "attention": """
        attend(q, q, q) + attend(q, q, q, is_causal=True, scale=0.3)
        attend(q, q[:, :1], q[:, 1:], enable_gqa=True) + attend(q, q, q, (x @ x.mT)[:, None])
        attend(q, q, q, mask[:, None, :, None] & mask[:, None, None])
        attend(x, x[:, 1:], x[:, 1:, :4], mask[:, None, 1:])
        attend(q[:, None], q[:, None], q[:, None], mask[:, None, None, None])
        (q @ q.mT / 2).masked_fill(~mask[:, None, None], -1e9).softmax(-1) @ q
        (q @ q.mT).masked_fill(~mask[:, None, :, None], -torch.inf).softmax(-1) @ q
        (q @ q.mT * 0.3 + (1 - mask[:, None, None].float()) * torch.finfo(x.dtype).min).softmax(-1) @ q
        (q @ q.mT + torch.where(mask[:, None, :, None], 0, torch.finfo(x.dtype).min)).softmax(-1) @ q
    """,
}


@pytest.mark.parametrize("table", SAMPLES)
def test_samples(table):
    lines, names = SAMPLES[table].strip().splitlines(), {"torch": torch, "F": F, "__name__": __name__}
    source = f"""def forward(self, input, ids, mask):
        x, w, attend = self.a(input), self.w, F.scaled_dot_product_attention
        q = x.unflatten(2, (2, 4)).transpose(1, 2)
        return [{", ".join(lines)}]"""
    exec(source, names)
    model = Wired(names["forward"], a=nn.Linear(8, 8), w=nn.Parameter(torch.randn(8, 8)))
    fast = dnnl_ops.optimize(model)
    for shape in (2, 5), (3, 19):
        inputs = torch.randn(*shape, 8), torch.randint(8, shape), torch.rand(shape) < 0.7
        inputs[2][1] = False
        with torch.no_grad():
            for line, actual, expected in zip(lines, fast(*inputs), model(*inputs), strict=True):
                print(line)
                assert_same(actual, expected)
        assert not left_out(fast, *inputs)


@pytest.mark.parametrize("bad", [8, -1])
def test_an_index_out_of_range_raises_as_in_pytorch(bad):
    model = nn.Sequential(nn.Embedding(8, 8), nn.Sequential(nn.Linear(8, 8))).eval()
    fast, ids = dnnl_ops.optimize(model), torch.tensor([[1, 2]])
    fast(ids)
    with pytest.raises(IndexError, match="index out of range in self"):
        fast(torch.tensor([[1, bad]]))
    assert not left_out(fast, ids)
    assert not fast[1].forward._captures._captures, "the error cost a capture"


@pytest.mark.parametrize("mode", ["constant", "replicate"])
def test_padding_to_a_multiple_may_be_none(mode):
    def forward(self, x):
        amounts = 0, 0, 0, -x.shape[1] % 4
        return self.a(F.pad(self.a(x), amounts, mode)), F.pad(self.a(x) > 9, amounts)

    model = Wired(forward, a=nn.Linear(8, 8))
    fast = dnnl_ops.optimize(model)
    for length in 5, 8, 7, 12:
        x = torch.randn(2, length, 8)
        assert planned(check(model, x, fast=fast), x)


def test_a_range_may_start_at_a_negative_argument():
    def forward(self, x, start):
        return self.a(x) * (torch.arange(start, start + x.shape[1]) >= 0)[:, None]

    model, x = Wired(forward, a=nn.Linear(8, 8)), torch.randn(2, 6, 8)
    fast = dnnl_ops.optimize(model)
    for start in 2, 3, -2:
        with torch.no_grad():
            assert_same(fast(x, start), model(x, start))
        assert planned(fast, x, start)


def test_scores_that_a_mask_broadcasts_are_no_attention():
    def forward(self, x, mask):
        x = self.a(x)
        return (x[:, :1] @ x.mT + mask).softmax(-1) @ x

    inputs = torch.randn(2, 6, 8), torch.randn(2, 6, 6)
    assert not left_out(check(Wired(forward, a=nn.Linear(8, 8)), *inputs), *inputs)
