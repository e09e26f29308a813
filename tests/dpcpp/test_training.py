"""What training scripts do, on the device and on CPU."""

import copy
import io
import threading

import pytest
import torch
import torch.nn.functional as F
from support.resnet import resnet18
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import dnnl_ops


def same_on_both(program, **tolerance):
    """`program(device)` returns tensors. By default they must have the same bits on both devices."""
    results = []
    for device in ("cpu", "dpcpp"):
        torch.manual_seed(0)
        results.append(program(device))

    def home(tensor):
        assert tensor.device.type == "dpcpp"
        return tensor.cpu()

    got = tree_map_only(torch.Tensor, home, results[1])
    torch.testing.assert_close(got, results[0], **(tolerance or {"rtol": 0, "atol": 0}))


def with_gradients(model, output):
    output.float().square().mean().backward()
    return output, [parameter.grad for parameter in model.parameters()]


def test_a_resnet_infers_and_trains_with_its_pooling_on_an_engine():
    def program(device):
        model, x = resnet18().double().to(device), torch.randn(4, 3, 40, 40, dtype=torch.double).to(device)
        trained = with_gradients(model, model(x))
        with torch.inference_mode():
            return trained, model.eval()(x)

    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        same_on_both(program, rtol=1e-9, atol=1e-9)
    assert {row.engine for row in report.rows} == {"simd"}
    assert {row.direction for row in report.rows if row.op == "max_pool2d"} == {"forward", "backward"}


OPTIMIZERS = [
    (name, {})
    for name in torch.optim.__all__
    if name[0].isupper() and name not in ("Optimizer", "SparseAdam")
] + [(name, {way: True}) for name in ("SGD", "AdamW") for way in ("foreach", "fused")]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizers(name, options):
    def program(device):
        model, x = nn.Linear(4, 3, bias=False).to(device), torch.randn(5, 4, device=device)
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1, **options)

        def step():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            return loss

        for _ in range(3):
            optimizer.step(step)
        return model.weight

    same_on_both(program)


@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad])
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_embeddings(layer, optimizer):
    def program(device):
        model = layer(10, 4, sparse=True).to(device)
        stepper = optimizer(model.parameters(), lr=0.1)
        for _ in range(3):  # gradients accumulate
            model(torch.randint(10, (3, 2), device=device)).square().sum().backward()
            stepper.step()
        assert model.weight.grad.is_sparse
        return model.weight, model.weight.grad.to_dense()

    same_on_both(program)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(layer):
    def program(device):
        model = layer(4, 5, num_layers=2, dropout=0.3, bidirectional=True).to(device)
        x = torch.randn(6, 3, 4, device=device)
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 6, 4], enforce_sorted=False)
        with_gradients(model, model(x)[0])
        output = nn.utils.rnn.pad_packed_sequence(model(packed)[0])[0]
        with torch.inference_mode():
            inferred = model.eval()(x)
        return with_gradients(model, output), inferred

    same_on_both(program)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_recurrent_inference_takes_cpus_matrix_kernels(mode):
    def program(device):
        model = nn.LSTM(8, 8, proj_size=4, batch_first=True, bias=False).to(device)
        with mode(), torch.profiler.profile(acc_events=True) as profile:
            output, _ = model(torch.randn(3, 5, 8, device=device))
        assert not output.requires_grad
        return output, [event.name for event in profile.events()].count("aten::bmm")

    same_on_both(program)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_transformer_encoder_with_a_padding_mask(mode):
    def program(device):
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).to(device)
        x = torch.randn(3, 5, 8, device=device)
        mask = torch.arange(5, device=device) >= torch.tensor([[5], [2], [4]], device=device)
        trained = with_gradients(model, model(x, src_key_padding_mask=mask))
        with mode():
            return trained, model.eval()(x, src_key_padding_mask=mask)

    same_on_both(program)


def test_autocast_training():
    def program(device):
        model = nn.ModuleList([nn.Conv1d(8, 8, 1), nn.MultiheadAttention(8, 2), nn.GRU(8, 8)]).to(device)
        with torch.autocast(device):
            x = model[0](torch.randn(3, 8, 8, device=device))
            assert x.dtype == torch.bfloat16
            x = model[2](model[1](x, x, x, need_weights=False)[0])[0]
            loss = F.mse_loss(torch.cat([x, x.float()]), torch.ones(6, 8, 8, device=device))
        return x, with_gradients(model, loss)

    same_on_both(program)


def test_autocast_leaves_the_other_device_alone(dpcpp):
    x = torch.ones(2, 2)
    with torch.autocast("dpcpp", dtype=torch.bfloat16):
        assert (x @ x).dtype == torch.float32
        assert (x.to(dpcpp) @ x).dtype == torch.bfloat16
    with torch.autocast("cpu"):  # pinv's kernel calls matmul, on tensors that it takes for CPU's.
        assert torch.linalg.pinv(x.to(dpcpp)).dtype == torch.float32
        assert (x @ x).dtype == torch.bfloat16


def test_grad_scaler():
    def program(device):
        model, scaler = nn.Linear(3, 3).to(device), torch.amp.GradScaler(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scaler.scale(model(torch.randn(2, 3, device=device)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        return model.weight

    same_on_both(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_repeats_dropout(reentrant):
    def program(device):
        model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Dropout(0.3), nn.MaxPool2d(2)).to(device)
        x = torch.randn(2, 2, 8, 8, device=device, requires_grad=True)
        return with_gradients(model, checkpoint(model, x, use_reentrant=reentrant)), x.grad

    same_on_both(program)


def test_function_transforms_and_double_backward():
    def program(device):
        def f(x):
            with sdpa_kernel(SDPBackend.MATH):  # CPU's flash kernel has no forward AD.
                return F.scaled_dot_product_attention(x, x, x).sin().sum()

        x = torch.randn(2, 3, 4, device=device)
        return torch.func.vmap(torch.func.grad(f))(x), torch.func.jvp(f, (x,), (x,)), torch.func.hessian(f)(x)

    same_on_both(program)


def test_to_keeps_parameters_and_ties(dpcpp):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    model(torch.tensor([1])).sum().backward()
    for device in (dpcpp, torch.device("cpu"), dpcpp):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device == weight.grad.device == device
    twin = copy.deepcopy(model)
    assert twin[0].weight is twin[1].weight and twin[0].weight.device == dpcpp
    assert twin[0].weight.data_ptr() != weight.data_ptr() and torch.equal(twin[0].weight, weight)
    model(torch.tensor([1], device=dpcpp)).sum().backward()


@pytest.mark.parametrize("ends_on", ["cpu", "dpcpp"])
def test_backward_runs_on_the_thread_that_calls_it(dpcpp, ends_on):
    x = torch.ones(2, device=dpcpp, requires_grad=True)
    y, seed, threads = (x * 2).to(ends_on), torch.ones(2, device=ends_on), []
    x.register_hook(lambda _: threads.append(threading.current_thread()))
    thread = threading.Thread(target=y.backward, args=(seed,))
    thread.start()
    thread.join()
    assert threads == [thread] and x.grad.tolist() == [2, 2]


def test_data_parallel_is_a_plain_call(device):
    model, x = nn.Linear(2, 2).to(device), torch.ones(3, 2, device=device)
    assert torch.equal(nn.DataParallel(model)(x), model(x)) and model.weight.device == device


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_scripted_traced_and_exported_models(dpcpp):
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Dropout(), nn.MaxPool2d(2)).to(dpcpp).eval()
    x = torch.randn(1, 2, 8, 8, device=dpcpp)
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(model), saved)
    saved.seek(0)
    for form in (torch.jit.load(saved), torch.jit.trace(model, x), torch.export.export(model, (x,)).module()):
        torch.testing.assert_close(form(-x), model(-x), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_traced_cells_follow_their_input(dpcpp, cell):
    model, x = cell(3, 3).to(dpcpp), torch.randn(2, 3, device=dpcpp)
    torch.testing.assert_close(torch.jit.trace(model, x)(-x), model(-x))


def test_the_profiler_sees_each_op_once(dpcpp):
    x = torch.ones(256, 256, device=dpcpp)
    with torch.profiler.profile(profile_memory=True, record_shapes=True, acc_events=True) as profile:
        x @ x
    events = profile.key_averages()
    assert [event.count for event in events if event.key == "aten::mm"] == [1]
    assert "aten::mm" in events.table()
