"""Whole jobs as their libraries' users write them. Each function returns the step to time.

jobs.py runs this file in each of its processes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ops.bench import worker
from dnnl_ops.measure.timing import Contestant, busy_clock

Step = Callable[[], dict[str, Tensor]]
Network = tuple[nn.Module, Tensor, Tensor]  # with its images and their labels


def _similar_images(*shape: int) -> tuple[Tensor, Tensor]:
    """Two unrelated images would have a similarity near zero, whatever the filter did."""
    image = torch.rand(shape)
    return (image + 0.1 * torch.randn(shape)).clamp(0, 1), image


def ssim() -> Step:
    from torchmetrics.functional.image import structural_similarity_index_measure

    noisy, image = _similar_images(4, 3, 256, 256)
    measure: Callable[..., Any] = structural_similarity_index_measure
    return lambda: {"ssim": measure(noisy, image, data_range=1, reduction="none")}


def ms_ssim() -> Step:
    from pytorch_msssim import MS_SSIM

    noisy, image = _similar_images(4, 3, 256, 256)
    noisy.requires_grad_()
    similarity = MS_SSIM(data_range=1)

    def step() -> dict[str, Tensor]:
        loss = 1 - similarity(noisy, image)
        return {"loss": loss.detach(), "gradient": torch.autograd.grad(loss, noisy)[0]}

    return step


def kornia_filters() -> Step:
    from kornia.filters import gaussian_blur2d, sobel
    from kornia.geometry.transform import build_pyramid, resize

    images = torch.rand(4, 3, 512, 512)

    def step() -> dict[str, Tensor]:
        blurred = gaussian_blur2d(images, (11, 11), (2.0, 2.0))
        return {
            "edges": sobel(blurred),
            "pyramid": build_pyramid(blurred, 4)[-1],
            "resized": resize(blurred, (224, 224), antialias=True),
        }

    return step


def monai_transforms() -> Step:
    from monai.data import MetaTensor
    from monai.transforms import Affine, Compose, GaussianSmooth, Zoom

    volume = MetaTensor(torch.rand(1, 128, 128, 128))
    affine = Affine(rotate_params=(0.1, 0.2, 0.3), scale_params=(1.1, 1.1, 1.1), image_only=True)
    transform = Compose([affine, Zoom(1.2), GaussianSmooth(1.5)])
    return lambda: {"volume": transform(volume).as_tensor()}


def torchvision_transforms() -> Step:
    from torchvision.transforms import InterpolationMode, v2

    images = torch.rand(8, 3, 480, 640)
    transform = v2.Compose(
        [
            v2.Resize((256, 256)),
            v2.RandomRotation((15, 15), InterpolationMode.BILINEAR),
            v2.GaussianBlur(9, sigma=1.5),
        ]
    )
    return lambda: {"images": torch.stack([transform(image) for image in images])}


def spatial_transformer() -> Step:
    """A step of affine registration."""
    moving, fixed = (x[:, None] for x in _similar_images(2, 64, 64, 64))
    theta = (torch.eye(3, 4) + 0.05 * torch.randn(2, 3, 4)).requires_grad_()

    def step() -> dict[str, Tensor]:
        grid = nn.functional.affine_grid(theta, list(fixed.shape), align_corners=False)
        loss = nn.functional.mse_loss(nn.functional.grid_sample(moving, grid, align_corners=False), fixed)
        return {"loss": loss.detach(), "gradient": torch.autograd.grad(loss, theta)[0]}

    return step


def _torchvisions(name: str, batch: int) -> Network:
    from torchvision.models import get_model

    return get_model(name, num_classes=10), torch.randn(batch, 3, 224, 224), torch.randint(10, (batch,))


def resnet20(channels: int = 3) -> nn.Module:
    """He et al.'s network for CIFAR-10."""
    from torchvision.models.resnet import BasicBlock, conv1x1, conv3x3

    layers, before = [conv3x3(channels, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True)], 16
    for width in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        shortcut = nn.Sequential(conv1x1(before, width, 2), nn.BatchNorm2d(width)) if width > before else None
        layers.append(BasicBlock(before, width, width // before, shortcut))
        before = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def _unet() -> Network:
    from monai.networks.nets import UNet

    model = UNet(2, 1, 2, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)
    return model, torch.randn(8, 1, 192, 192), torch.randint(2, (8, 192, 192))


def _transformer() -> Network:
    from torchvision.models import VisionTransformer

    model = VisionTransformer(
        224, 16, num_layers=4, num_heads=6, hidden_dim=384, mlp_dim=1536, num_classes=10
    )
    nn.init.normal_(model.heads.head.weight, std=0.02)  # It starts as zeros, which would check nothing.
    return model, torch.randn(4, 3, 224, 224), torch.randint(10, (4,))


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet18": partial(_torchvisions, "resnet18", 8),
    "resnet20": lambda: (resnet20(), torch.randn(64, 3, 32, 32), torch.randint(10, (64,))),
    "vgg11": partial(_torchvisions, "vgg11_bn", 4),
    "unet": _unet,
    "mobilenet": partial(_torchvisions, "mobilenet_v3_large", 8),
    "convnext": partial(_torchvisions, "convnext_tiny", 4),
    "vit": _transformer,
}


def network(
    name: str, trains: bool, memory_format: torch.memory_format = torch.contiguous_format, ipex: bool = False
) -> Step:
    model, images, labels = NETWORKS[name]()
    for layer in model.modules():  # Dropout's mask depends on the layout, and on the compiler.
        if isinstance(getattr(layer, "p", None), float):
            layer.p = 0.0  # type: ignore[assignment]
    with torch.no_grad():  # With batch norm's initial statistics, the signal dies out.
        torch.optim.swa_utils.update_bn([images[:2]], model)
    model.train(trains).to(memory_format=memory_format)  # type: ignore[call-overload]
    images = images.contiguous(memory_format=memory_format)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    if ipex:
        from intel_extension_for_pytorch import optimize

        model, optimizer = optimize(model, optimizer=optimizer) if trains else (optimize(model), optimizer)

    def step() -> dict[str, Tensor]:
        optimizer.zero_grad()
        with torch.set_grad_enabled(trains):
            logits = model(images)
        if trains:
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        return {"logits": logits.detach().contiguous()}

    return step


# Each job, and the speed-up that it should reach.
JOBS: dict[str, tuple[Callable[..., Step], float]] = {
    "torchmetrics-ssim": (ssim, 3.5),
    "ms-ssim-loss": (ms_ssim, 2.5),
    "kornia": (kornia_filters, 3),
    "monai": (monai_transforms, 2.5),
    "torchvision-transforms": (torchvision_transforms, 2),
    "spatial-transformer": (spatial_transformer, 3),
    **{
        f"{name}-training": (partial(network, name, True), 0.98 if name == "vit" else 1.1)
        for name in NETWORKS
    },
    **{f"{name}-inference": (partial(network, name, False), 0.98) for name in NETWORKS},
}


def seeded(make_step: Callable[[], Step]) -> Contestant:
    torch.manual_seed(0)
    return Contestant(make_step(), clock=busy_clock())


def compiled(make_step: Callable[[], Step]) -> Step:
    torch.compiler.reset()  # The networks share their code, and would use up its recompilations.
    return torch.compile(make_step())


def profile(make_step: Callable[[], Step]) -> list[tuple[str, float]]:
    """The seconds of each op in one warm step, the costliest first. Our kernels count as "elsewhere"."""
    step = make_step()
    for _ in range(2):  # The profiler's own first use is slow too.
        with torch.profiler.profile() as profiler, torch.profiler.record_function("elsewhere"):
            step()
    ops = ((event.key, event.self_cpu_time_total / 1e6) for event in profiler.key_averages())
    return sorted(ops, key=lambda op: -op[1])


if __name__ == "__main__":
    worker.serve()
