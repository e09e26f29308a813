"""Degrade a photograph, score the damage by SSIM, and time the whole job with and without the patch.

The job is plain PyTorch, as augmentation and metrics libraries write it. Needs the `examples` extra.
"""

import argparse
import math
import statistics
import time
from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from skimage import data
from torch import Tensor

import dnnl_ops

WINDOW = 11


def blur(images: Tensor, sigma: float) -> Tensor:
    bell = torch.exp(-((torch.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * sigma**2))
    channels = images.shape[1]
    weight = (torch.outer(bell, bell) / bell.sum() ** 2).expand(channels, 1, -1, -1)
    return F.conv2d(F.pad(images, [WINDOW // 2] * 4, mode="replicate"), weight, groups=channels)


def shrink_and_enlarge(images: Tensor, factor: int) -> Tensor:
    small = F.interpolate(images, scale_factor=1 / factor, mode="bilinear", antialias=True)
    return F.interpolate(small, size=images.shape[-2:], mode="bicubic")


def rotate(images: Tensor, degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    grid = F.affine_grid(torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]]), list(images.shape), False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def ssim(x: Tensor, y: Tensor) -> float:
    mean_x, mean_y, xx, yy, xy = blur(torch.cat([x, y, x * x, y * y, x * y]), 1.5)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    similarity = (2 * product + 0.01**2) * (2 * (xy - product) + 0.03**2)
    return (similarity / ((squares + 0.01**2) * (xx + yy - squares + 0.03**2))).mean().item()


def job(photograph: Tensor) -> dict[str, float]:
    return {
        "blurred": ssim(photograph, blur(photograph, 2.0)),
        "resized": ssim(photograph, shrink_and_enlarge(photograph, 4)),
        "rotated": ssim(photograph, rotate(photograph, 1.0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image", nargs="?", help="an image file (default: scikit-image's photograph of a cat)"
    )
    parser.add_argument("--runs", type=int, choices=range(1, 100), metavar="N", default=5)
    arguments = parser.parse_args()
    try:
        image = Image.open(arguments.image) if arguments.image else Image.fromarray(data.chelsea())
        pixels = np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except OSError as error:
        parser.error(str(error))
    if min(pixels.shape[:2]) < WINDOW:
        parser.error(f"the image must have at least {WINDOW} pixels a side")
    photograph = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255

    print(f"{'':8}  {'blurred':>8}  {'resized':>8}  {'rotated':>8}  {'ms':>7}")
    for name in ("PyTorch", "patched"):
        with dnnl_ops.patch() if name == "patched" else nullcontext(), dnnl_ops.record() as report:
            times = []
            for _ in range(arguments.runs):
                start = time.perf_counter()
                scores = job(photograph)
                times.append(time.perf_counter() - start)
        columns = "  ".join(f"{score:8.4f}" for score in scores.values())
        print(f"{name:8}  {columns}  {statistics.median(times) * 1e3:7.1f}")
    print(f"\n{report}")


if __name__ == "__main__":
    main()
