import random
from collections import Counter

import pytest
import torch

from dnnl_ops import passes

aten = torch.ops.aten


def random_step(rng, tensors):
    """One op on an earlier tensor, mostly the last; the choices depend on shapes only."""
    x = tensors[-1] if rng.random() < 0.85 else rng.choice(tensors)
    if x.dim() < 2 or x.numel() == 0:
        x = tensors[0]
    copy = rng.random() < 0.5
    permute, cut = (aten.permute_copy, aten.slice_copy) if copy else (aten.permute, aten.slice)
    dim = rng.choice([0, 0, -1, rng.randrange(x.dim())])
    size = x.shape[dim]

    def bounds():
        return (
            rng.choice([None, 1, 1 - size, size // 2]),
            rng.choice([None, -1, size, 99]),
            rng.choice([1, 1, 2]),
        )

    match rng.choice(["permute", "slice"] * 4 + ["cat", "mean", "unary"] * 2 + ["layout", "write", "random"]):
        case "permute":
            return permute(x, rng.sample(range(x.dim()), x.dim()))
        case "slice":
            return cut(x, dim, *bounds())
        case "cat":
            return torch.cat([cut(x, dim, *bounds()), cut(x, dim, *bounds())], dim)
        case "mean":
            keepdim = rng.random() < 0.5
            y = x.mean(dim, keepdim)
            return y if rng.random() < 0.5 else y.squeeze(dim) if keepdim else y.unsqueeze(dim)
        case "unary":
            return rng.choice([torch.relu, torch.sin, torch.neg, torch.clone])(x)
        case "layout":
            return rng.choice([x.contiguous, lambda: x.reshape(x.shape[0], -1)])()
        case "write":
            rng.choice(tensors).mul_(0.5)
            return x
        case _:
            return x + torch.rand_like(x)


def random_program(seed):
    def program(x):
        rng = random.Random(seed)
        tensors = [x]
        for _ in range(rng.randint(3, 10)):
            tensors.append(random_step(rng, tensors))
        return [tensors[-1], *rng.sample(tensors, rng.choice([0, 0, 1]))]

    return program


@pytest.mark.parametrize(("export", "seeds"), [(True, range(40)), (False, range(40, 200))])
def test_random_graphs_match_eager(rewrite, x, export, seeds):
    counts = Counter()
    for seed in seeds:
        source = [x, x.contiguous(memory_format=torch.channels_last), x[:1], x[0].mT][seed % 4]
        counts.update(rewrite(random_program(seed), source, export=export).counts)
    assert set(counts) == {rewrite.__name__ for rewrite in passes.PASSES}


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(12, 5))

    def forward(self, x):
        pooled = x.permute(0, 3, 1, 2).relu().mean((2, 3), keepdim=True).flatten(1)
        return pooled @ self.weight[1:][1:], x[1:][1:]


@pytest.mark.parametrize("decompose", [False, True])
def test_passes_feed_each_other_and_gradients_stay(x, decompose):
    model = Head()
    program = torch.export.export(model, (x,))
    module = (program.run_decompositions() if decompose else program).module()
    counts = passes.apply(module)
    assert counts == {
        "permute_mean": 1,
        "mean_view": 1,
        "slice_cascade": 2,
        "permute_slice": 0,
        "permute_chain": 0,
    }
    x.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(m(x)[0].sum(), x) for m in (module, model)))


def test_a_programs_own_graph_stays_valid(x):
    model = Head()
    program = torch.export.export(model, (x,))
    assert passes.apply(program.graph_module)["slice_cascade"] == 2
    program.validate()
    torch.testing.assert_close(program.module()(x), model(x))


def test_subgraphs(rewrite, x):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x[1:][1:] + 1, lambda x: x[:-1][:-1] - 1, (x,))

    assert rewrite(function, x).counts == {"slice_cascade": 2}


def test_a_graph_without_traced_values_is_left_alone():
    module = torch.fx.symbolic_trace(lambda x: aten.slice.Tensor(aten.slice.Tensor(x, 0, 1), 0, 1))
    assert not any(passes.apply(module).values())


def test_says_what_it_needs(x):
    with pytest.raises(TypeError, match=r"\.module\(\), not ExportedProgram"):
        passes.apply(torch.export.export(Head(), (x,)))


def test_an_old_torch_is_named(monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.8.0")
    with pytest.raises(RuntimeError, match=r"passes\.apply needs torch 2\.13 or newer"):
        passes.apply(torch.fx.symbolic_trace(lambda x: x))
