"""The whole workloads of `--models`. Weights are random and seeded, so nothing is downloaded."""

from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import nn

from dnnl_ops.bench.case import Tensors

IMAGE = (1, 3, 224, 224)


@dataclass(frozen=True)
class Network:
    name: str
    title: str
    package: str
    make: Callable[[], tuple[nn.Module, Tensors]]
    batch: int = 1

    def __str__(self) -> str:
        return self.name if self.batch == 1 else f"{self.name}, batch {self.batch}"

    @property
    def missing(self) -> str:
        return "" if find_spec(self.package) else f"{self.package} not installed (the `models` extra)"

    def build(self) -> tuple[nn.Module, Tensors]:
        """The module in eval mode and its tensors, the same on every call."""
        torch.manual_seed(0)
        module, tensors = self.make()
        if self.batch > 1:  # Each sample is the first, shifted along its last axis.
            samples = [tensors.input.roll(shift, -1) for shift in range(self.batch)]
            tensors = tensors._replace(input=torch.cat(samples))
        return module.eval(), tensors


def _classifier(name: str, shape: tuple[int, ...]) -> tuple[nn.Module, Tensors]:
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    module, input = torchvision.models.get_model(name, **options), torch.randn(shape)
    # With batch norm's initial statistics, the signal dies out and any pooling would give the same output.
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([input], module)
    return module, Tensors(input)


def _plain_cnn() -> tuple[nn.Module, Tensors]:
    layers: list[nn.Module] = []
    for before, width in pairwise((3, 32, 64, 128, 256)):
        for inputs in (before, width):
            layers += nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        layers.append(nn.MaxPool2d(2))
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100))
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([input := torch.randn(IMAGE)], module)
    return module, Tensors(input)


def _plain_encoder() -> tuple[nn.Module, Tensors]:
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 6), Tensors(torch.randn(1, 64, 384))


def _unet() -> tuple[nn.Module, Tensors]:
    from monai.networks.nets import BasicUNet

    with redirect_stdout(None):  # It prints its features.
        return BasicUNet(spatial_dims=2), Tensors(torch.randn(1, 1, 256, 256))


class _ClDice(nn.Module):
    target: torch.Tensor

    def __init__(self, target: torch.Tensor) -> None:
        from monai.losses import SoftclDiceLoss

        super().__init__()
        self.loss = SoftclDiceLoss()
        self.register_buffer("target", target)

    def forward(self, prediction: torch.Tensor) -> torch.Tensor:
        return self.loss(prediction, self.target.expand_as(prediction))


def _cldice() -> tuple[nn.Module, Tensors]:
    shape = (1, 2, 64, 64, 64)
    return _ClDice((torch.rand(shape) < 0.5).float()), Tensors(torch.rand(shape), torch.ones(()))


class _Nms(nn.Module):
    def __init__(self) -> None:
        from kornia.geometry.subpix import nms2d

        super().__init__()
        self.nms2d = nms2d

    def forward(self, response: torch.Tensor) -> torch.Tensor:
        # kornia compares neighbours one by one in windows up to 7, and pools in larger ones.
        return self.nms2d(response, (9, 9))


def _nms() -> tuple[nn.Module, Tensors]:
    return _Nms(), Tensors(torch.rand(1, 1, 480, 640))


NETWORKS = [
    Network("plain_cnn", "A VGG-style network", "torch", _plain_cnn),
    Network("plain_encoder", "nn.TransformerEncoder", "torch", _plain_encoder),
    *(
        Network(name, title, "torchvision", partial(_classifier, name, IMAGE))
        for name, title in (
            ("resnet18", "ResNet-18"),
            ("squeezenet1_1", "SqueezeNet 1.1"),
            ("googlenet", "GoogLeNet"),
            ("resnet50", "ResNet-50"),
            ("densenet121", "DenseNet-121"),
            ("mobilenet_v2", "MobileNetV2"),
            ("mnasnet1_0", "MnasNet"),
            ("mobilenet_v3_small", "MobileNetV3-small"),
            ("shufflenet_v2_x1_0", "ShuffleNetV2"),
            ("efficientnet_b0", "EfficientNet-B0"),
        )
    ),
    Network("basic_unet", "MONAI BasicUNet", "monai", _unet),
    Network("s3d", "S3D", "torchvision", partial(_classifier, "s3d", (1, 3, 16, 224, 224))),
    Network("cldice", "MONAI soft clDice loss", "monai", _cldice),
    Network("nms2d", "kornia nms2d", "kornia", _nms),
]
