"""Whole jobs as their libraries' users write them. Each function returns the step to time.

jobs.py runs this file in each of its processes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.bench import worker
from dnnl_ops.measure.timing import Contestant, busy_clock

Step = Callable[[], dict[str, Tensor]]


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


def _classifier(name: str, *, trains: bool) -> Step:
    from torchvision.models import get_model

    model, images, labels = get_model(name), torch.randn(4, 3, 224, 224), torch.arange(4)
    with torch.no_grad():  # With batch norm's initial statistics, the signal dies out.
        torch.optim.swa_utils.update_bn([images], model)
    model.train(trains)

    def step() -> dict[str, Tensor]:
        model.zero_grad()
        with torch.set_grad_enabled(trains):
            logits = model(images)
        if not trains:
            return {"logits": logits}
        torch.nn.functional.cross_entropy(logits, labels).backward()
        return {"logits": logits.detach(), "first layer's gradient": next(model.parameters()).grad}

    return step


# Each job, and the speed-up that it should reach.
JOBS: dict[str, tuple[Callable[[], Step], float]] = {
    "torchmetrics-ssim": (ssim, 8),
    "ms-ssim-loss": (ms_ssim, 3.5),
    "kornia": (kornia_filters, 3),
    "monai": (monai_transforms, 2.5),
    "torchvision-transforms": (torchvision_transforms, 2),
    "resnet18-inference": (partial(_classifier, "resnet18", trains=False), 0.98),
    "resnet18-training": (partial(_classifier, "resnet18", trains=True), 0.98),
    "mobilenet-inference": (partial(_classifier, "mobilenet_v3_large", trains=False), 0.98),
    "mobilenet-training": (partial(_classifier, "mobilenet_v3_large", trains=True), 0.98),
}


def seeded(make_step: Callable[[], Step]) -> Contestant:
    torch.manual_seed(0)
    return Contestant(make_step(), clock=busy_clock())


def compiled(make_step: Callable[[], Step]) -> Step:
    torch.compiler.reset()  # The classifiers share their code, and would use up its recompilations.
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
