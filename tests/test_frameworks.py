"""The recipes of docs/frameworks.md reach the weights of plain training on the CPU."""

import os
from importlib import import_module
from unittest import mock

import pytest
import torch
from torch import nn

import dnnl_ops

IMAGES = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 2
QUIET = dict(logger=False, enable_progress_bar=False, enable_model_summary=False, enable_checkpointing=False)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1800, 2))
        self.seen = set()

    def forward(self, images, labels):
        logits = self.layers(images)
        self.seen.add((logits.device.type, logits.dtype))
        return {"loss": nn.functional.cross_entropy(logits, labels)}


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        yield


def in_lightning(package="lightning.pytorch", **settings):
    lightning = import_module(package)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = Network()

        def training_step(self, batch):
            loss = self.network(*batch)["loss"]
            assert loss.device.type == self.trainer.accelerator.name()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    module, samples = Module(), list(zip(IMAGES, LABELS, strict=True))
    trainer = lightning.Trainer(max_epochs=2, **QUIET, **settings)
    trainer.fit(module, torch.utils.data.DataLoader(samples, 8 // trainer.num_devices))
    return module.network


def in_transformers(**settings):
    from accelerate.state import AcceleratorState
    from transformers import Trainer, TrainingArguments

    samples = [dict(images=image, labels=label) for image, label in zip(IMAGES, LABELS, strict=True)]
    try:
        arguments = TrainingArguments("out", num_train_epochs=2, optim="sgd", learning_rate=0.1, **settings)
        trainer = Trainer(Network(), arguments, train_dataset=samples)
        trainer.train()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    return trainer.model


def on_dpcpp(**settings):
    from dnnl_ops.dpcpp.lightning import DpcppAccelerator

    return in_lightning(accelerator=DpcppAccelerator(), **settings)


def check(train, expected, device, dtype, tolerance=1e-6):
    with dnnl_ops.record() as report:
        network = train()
    assert network.seen == {(device, dtype)}
    assert {row.direction for row in report.rows if row.engine != "stock"} >= {"forward", "backward"}
    assert_same_weights(network, expected, tolerance)


def assert_same_weights(network, expected, tolerance):
    assert not torch.allclose(expected.layers[3].weight, Network().layers[3].weight, rtol=0, atol=1e-3)
    torch.testing.assert_close(network.cpu().state_dict(), expected.state_dict(), rtol=0, atol=tolerance)


def test_lightning_patched():
    expected = in_lightning(accelerator="cpu")
    with dnnl_ops.patch():
        check(lambda: in_lightning(accelerator="cpu"), expected, "cpu", torch.float32)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("precision, dtype", [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_lightning_on_the_device(dpcpp, package, precision, dtype):
    expected = in_lightning(package, accelerator="cpu", precision=precision)
    check(lambda: on_dpcpp(package=package, precision=precision), expected, "dpcpp", dtype)


def test_lightning_scales_float16_gradients_on_the_device(dpcpp):
    from lightning.pytorch.plugins import MixedPrecision

    expected = in_lightning(accelerator="cpu", plugins=MixedPrecision("16-mixed", "cpu"))
    check(lambda: on_dpcpp(precision="16-mixed"), expected, "dpcpp", torch.float16)


def test_lightning_in_two_processes_on_the_device(dpcpp):
    assert_same_weights(on_dpcpp(devices=2, strategy="ddp_fork"), in_lightning(accelerator="cpu"), 1e-6)


def test_transformers_patched():
    expected = in_transformers(use_cpu=True)
    with dnnl_ops.patch():
        check(lambda: in_transformers(use_cpu=True), expected, "cpu", torch.float32)


@pytest.mark.parametrize("precision, dtype", [("no", torch.float32), ("bf16", torch.bfloat16)])
def test_transformers_on_the_device(dpcpp, precision, dtype):
    expected = in_transformers(use_cpu=True, bf16=precision == "bf16")
    os.environ.update(ACCELERATE_TORCH_DEVICE="dpcpp", ACCELERATE_MIXED_PRECISION=precision)
    check(in_transformers, expected, "dpcpp", dtype)
