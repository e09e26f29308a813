"""The models of model_zoo.py, each with a small input. Nothing is downloaded."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

IMAGE = (3, 64, 64)


class Model(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...] = IMAGE  # of one sample
    tokens: bool = False

    def input(self, batch: int) -> Tensor:
        shape = (batch, *self.shape)
        return torch.randint(5, 100, shape) if self.tokens else torch.randn(shape)


def _call(module: str, function: str, /, *args: Any, **options: Any) -> Any:
    return getattr(import_module(module), function)(*args, **options)


def _torchvision(name: str, shape: tuple[int, ...] = IMAGE, **options: Any) -> tuple[str, Model]:
    return f"torchvision/{name}", Model(
        partial(_call, "torchvision.models", "get_model", name, **options), shape
    )


def _timm(name: str, shape: tuple[int, ...] = IMAGE, **options: Any) -> tuple[str, Model]:
    return f"timm/{name}", Model(partial(_call, "timm", "create_model", name, **options), shape)


def _monai(name: str, shape: tuple[int, ...], *args: Any, **options: Any) -> tuple[str, Model]:
    make = partial(_call, "monai.networks.nets", name, *args, **options)
    return f"monai/{name}-{len(shape) - 1}d", Model(make, shape)


def _transformers(
    name: str, shape: tuple[int, ...] = IMAGE, tokens: bool = False, **options: Any
) -> tuple[str, Model]:
    def make() -> nn.Module:
        return _call("transformers", f"{name}Model", _call("transformers", f"{name}Config", **options))

    return f"transformers/{name}", Model(make, shape, tokens)


_SMALL: dict[str, Any] = {
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 512,
}
_PLANE, _VOLUME = (1, 64, 64), (1, 32, 32, 32)

MODELS = dict(
    [
        *map(_torchvision, ["alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "mnasnet0_5"]),
        *map(_torchvision, ["mobilenet_v2", "mobilenet_v3_small", "regnet_x_400mf", "regnet_y_400mf"]),
        *map(_torchvision, ["resnet18", "resnet50", "resnext50_32x4d", "shufflenet_v2_x0_5"]),
        *map(_torchvision, ["squeezenet1_0", "swin_t", "vgg11_bn"]),
        _torchvision("googlenet", init_weights=False, transform_input=True),
        _torchvision("inception_v3", (3, 107, 107), init_weights=False),
        _torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
        _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
        _torchvision("r3d_18", (3, 4, 32, 32)),
        _torchvision("r2plus1d_18", (3, 4, 32, 32)),
        *map(_timm, ["convnextv2_atto", "cs3darknet_focus_s", "dla34", "ecaresnet26t", "edgenext_xx_small"]),
        *map(_timm, ["ese_vovnet19b_dw", "ghostnet_050", "lcnet_050", "mixnet_s", "mobilenetv4_conv_small"]),
        *map(_timm, ["mobilevit_xxs", "nf_resnet26", "repvgg_a0", "res2net50_48w_2s", "resnest14d"]),
        *map(_timm, ["resnetblur18", "rexnet_100", "skresnet18", "tf_efficientnet_lite0", "poolformer_s12"]),
        _timm("vit_tiny_patch16_224", img_size=64, depth=3),
        _timm("mixer_s16_224", img_size=64, num_classes=0),
        _monai("BasicUNet", _PLANE, 2),
        _monai("BasicUNet", _VOLUME, 3, features=(8, 8, 16, 32, 32, 8)),
        _monai("BasicUNetPlusPlus", _PLANE, 2),
        _monai("UNet", _VOLUME, 3, 1, 2, (8, 16, 32), (2, 2), num_res_units=2),
        _monai("AttentionUnet", _PLANE, 2, 1, 2, (16, 32, 64), (2, 2)),
        _monai("DynUNet", _PLANE, 2, 1, 2, (3, 3, 3), (1, 2, 2), (2, 2)),
        _monai("SegResNet", _VOLUME, 3),
        _monai("VNet", _PLANE, 2),
        _monai("HighResNet", _PLANE, 2),
        _monai("AutoEncoder", (1, 256), 1, 1, 1, (16, 32), (2, 2)),
        _transformers("Bert", (32,), tokens=True, **_SMALL),
        _transformers("DistilBert", (32,), tokens=True, n_layers=2),
        _transformers("GPT2", (32,), tokens=True, n_layer=2, n_embd=128, n_head=4),
        _transformers("Llama", (32,), tokens=True, **_SMALL),
        _transformers("ViT", image_size=64, **_SMALL),
        _transformers("ConvNext", depths=[1, 1, 2, 1]),
        _transformers("MobileNetV1"),
        _transformers("MobileNetV2"),
        _transformers("ResNet", depths=[1, 1, 1, 1]),
        _transformers("Segformer"),
        _transformers("Wav2Vec2", (4000,), conv_dim=(64,) * 7, **_SMALL),
    ]
)

# The models of which less than 95% of the layers need run in plans.
LEAST_PLANNED = {
    "torchvision/swin_t": 0.9,  # PyTorch fills in the masks of its shifted windows.
    "timm/ecaresnet26t": 0.9,  # Its layers of one channel run as filters.
}
