"""Copies, views, resizes and mixed operands: what the fallback has to carry across a relabel."""

import pytest
import torch
import torch.nn.functional as F

from dnnl_ops.dpcpp.relabel import as_cpu, as_dpcpp


def test_the_device_is_the_one_that_its_tensors_name(dpcpp):
    x = torch.ones(2, device="dpcpp")
    assert x.device == dpcpp and dpcpp.type == "dpcpp"
    assert x.is_dpcpp and torch.ones(2).dpcpp().device == dpcpp
    assert x.to("dpcpp") is x
    assert repr(x) == "tensor([1., 1.], device='dpcpp:0')"


@pytest.mark.parametrize("make", [torch.empty, torch.ones, lambda n, device: torch.ones(n).to(device)])
def test_there_is_one_device(make):
    with pytest.raises(RuntimeError, match="no device dpcpp:1"):
        make(2, device="dpcpp:1")


@pytest.mark.parametrize("non_blocking", [False, True])
def test_to_and_cpu_copy(dpcpp, non_blocking):
    source = torch.zeros(3)
    there = source.to(dpcpp, non_blocking=non_blocking)
    back = there.to("cpu", non_blocking=non_blocking)
    there += 1
    assert source.tolist() == back.tolist() == [0, 0, 0]
    assert there.cpu().data_ptr() != there.data_ptr()


def test_numpy_says_to_call_cpu(dpcpp):
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        torch.ones(2, device=dpcpp).numpy()


def test_a_device_argument_decides_where_the_result_is(dpcpp):
    x = torch.ones(2, device=dpcpp)
    assert torch.zeros_like(x, device="cpu").is_cpu and x.new_ones(1, device="cpu").is_cpu
    assert torch.zeros_like(x.cpu(), device=dpcpp).device == dpcpp
    assert x.to("meta").is_meta
    with torch.device(dpcpp):
        assert torch.nn.Linear(2, 2).weight.device == dpcpp


def test_views_share_their_base(dpcpp):
    x = torch.zeros(4, 4, device=dpcpp)
    x.t()[1, 1:3].view(2, 1).fill_(1)
    torch.view_as_complex(x.view(4, 2, 2))[0, 0] = 2j
    assert x[:, 1].tolist() == [2, 1, 1, 0]
    assert x.unfold(0, 2, 2).untyped_storage() is x.untyped_storage()


def test_out_is_resized_with_the_storage_that_its_views_share(dpcpp):
    out = torch.empty(0, device=dpcpp)
    view = out.view(0)
    x = torch.arange(100_000.0, device=dpcpp)
    assert torch.add(x, x, out=out) is out
    assert torch.equal(out, 2 * x) and out.untyped_storage().device == dpcpp
    assert view.untyped_storage().data_ptr() == out.data_ptr()


def test_resizing_keeps_the_values(dpcpp):
    x = torch.arange(3.0, device=dpcpp) + 1
    assert x.resize_(100_000)[:3].tolist() == [1, 2, 3]
    x.untyped_storage().resize_(1 << 20)
    assert x[:3].tolist() == [1, 2, 3] and x.untyped_storage().device == dpcpp
    assert x.set_().untyped_storage().device == dpcpp and x.numel() == 0


def test_kernels_see_overlaps(dpcpp):
    x = torch.zeros(8, device=dpcpp)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


def test_long_lists_with_repeats(dpcpp):
    parts = list(torch.arange(100.0, device=dpcpp).split(1))
    assert torch.cat(parts + parts).tolist() == 2 * list(range(100))


def test_a_lazy_clone_is_independent(dpcpp):
    x = torch.zeros(3, device=dpcpp)
    clone = torch._lazy_clone(x)
    x += 1
    assert clone.tolist() == [0, 0, 0]


@pytest.mark.parametrize("change", [lambda x: x.add_(1), lambda x: torch._foreach_add_([x], 1)])
def test_autograd_notices_changes_in_place(dpcpp, change):
    weight, x = torch.ones(2, device=dpcpp, requires_grad=True), torch.ones(2, device=dpcpp)
    y = (weight * x).sum()
    change(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def whole(tensor):
    """Its values rounded, with the gradient passed straight through."""
    return tensor.detach().mul(4).round() + (tensor - tensor.detach())


MIXED = {
    "mul": torch.mul,
    "matmul": torch.matmul,
    "linear": F.linear,
    "cat": lambda a, b: torch.cat([a, b]),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "conv": lambda a, b: F.conv1d(a[None], b[None], padding=1),
    # Whole numbers keep it exact on our kernel, which sums in another order.
    "filter": lambda a, b: F.conv2d(whole(a)[None, None], whole(b)[None, None], padding=1),
    "index": lambda a, b: a[b.argmax(0)] * b,
    "loss": F.mse_loss,
    "layer_norm": lambda a, b: F.layer_norm(a, (3,), b[0], b[1]),
    "attention": lambda a, b: F.scaled_dot_product_attention(a[None, None], b[None, None], b[None, None]),
    "in place": lambda a, b: a.clone().mul_(b),
    "assignment": lambda a, b: a.index_put((torch.tensor([0]),), b[1]),
    "copy_": lambda a, b: (a * 2).copy_(b).mul_(a),
}


@pytest.mark.parametrize("devices", [("cpu", "dpcpp"), ("dpcpp", "cpu")])
@pytest.mark.parametrize("name", MIXED)
def test_operands_may_be_mixed_and_each_gets_its_gradient_at_home(name, devices):
    stock = [torch.randn(3, 3, requires_grad=True) for _ in devices]
    mixed = [x.detach().to(device).requires_grad_() for x, device in zip(stock, devices, strict=True)]
    expected, got = MIXED[name](*stock), MIXED[name](*mixed)
    assert got.device.type == (devices[0] if name in ("in place", "copy_") else "dpcpp")
    assert torch.equal(got.cpu(), expected)
    expected.square().sum().backward()
    got.square().sum().backward()
    for ours, theirs in zip(mixed, stock, strict=True):
        assert ours.grad.device == ours.device and torch.equal(ours.grad.cpu(), theirs.grad)


def test_a_cpu_out_stays_on_cpu(dpcpp):
    out, x = torch.empty(0), torch.ones(3, device=dpcpp)
    assert torch.add(x, x, out=out) is out
    assert out.is_cpu and out.untyped_storage().device.type == "cpu" and out.numpy().tolist() == [2, 2, 2]


def test_arguments_that_torch_wants_on_cpu_may_be_on_the_device(dpcpp):
    x = torch.arange(6.0, device=dpcpp)
    assert [len(part) for part in x.tensor_split(torch.tensor([1, 4], device=dpcpp))] == [1, 3, 2]
    packed = torch.nn.utils.rnn.pack_padded_sequence(x.view(3, 2, 1), torch.tensor([3, 1], device=dpcpp))
    assert packed.data.device == dpcpp and packed.batch_sizes.is_cpu
    assert packed.batch_sizes.tolist() == [2, 1, 1]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_tensors(dpcpp, layout):
    dense = torch.randn(4, 4).relu()
    sparse = dense.to_sparse(layout=layout).to(dpcpp)
    assert sparse.device == sparse.values().device == dpcpp and "dpcpp" in repr(sparse)
    assert torch.equal((sparse @ dense.to(dpcpp)).cpu(), dense.to_sparse(layout=layout) @ dense)
    sparse.values().add_(1)
    sparse.mul_(2)
    assert torch.equal(sparse.cpu().to_dense(), torch.where(dense > 0, 2 * (dense + 1), 0))


def test_sparse_invariants_are_checked(dpcpp):
    def coalesced(columns):
        options = {"device": dpcpp, "is_coalesced": True, "check_invariants": True}
        return torch.sparse_coo_tensor([[0, 0], columns], [1.0, 2.0], (1, 2), **options)

    assert coalesced([0, 1]).to_dense().tolist() == [[1, 2]]
    with pytest.raises(RuntimeError, match="uncoalesced"):
        coalesced([1, 0])


@pytest.mark.filterwarnings("ignore:.*quantized")
def test_quantized_tensors(dpcpp):
    x = torch.rand(1, 2, 4, 4)
    got, expected = (torch.quantize_per_tensor(t, 0.1, 0, torch.quint8) for t in (x.to(dpcpp), x))
    assert got.device == dpcpp
    assert torch.equal(F.max_pool2d(got, 2).dequantize().cpu(), F.max_pool2d(expected, 2).dequantize())


def test_another_librarys_cpu_op_runs_with_no_copy(dpcpp):
    seen = []

    @torch.library.custom_op("dpcpp_tests::double", mutates_args=(), device_types="cpu")
    def double(x: torch.Tensor) -> torch.Tensor:
        seen.append(x.data_ptr())
        return torch.from_numpy(x.numpy() * 2)

    x = torch.ones(3, device=dpcpp)
    assert double(x).device == dpcpp and double(x).tolist() == [2, 2, 2]
    assert seen == [x.data_ptr()] * 2


def test_a_relabel_shows_the_same_bytes_and_passes_gradients(dpcpp):
    x = torch.randn(4, 6, requires_grad=True)
    view = x[1:, ::2]
    there = as_dpcpp(view)
    back = as_cpu(there)
    assert there.device == dpcpp and back.is_cpu
    assert {(t.data_ptr(), t.stride(), t.storage_offset()) for t in (view, there, back)} == {
        (view.data_ptr(), (6, 2), 6)
    }
    back.square().sum().backward()
    assert torch.equal(x.grad[1:, ::2], 2 * view)


def test_a_relabel_outlives_a_resize_of_its_source(dpcpp):
    x = torch.ones(1 << 16, device=dpcpp)
    relabelled = as_cpu(x)
    x.untyped_storage().resize_(0)
    torch.dpcpp.empty_cache()
    assert relabelled.sum() == 1 << 16
