"""Does a network learn under the patch as it does without? Trains ResNet-20 on scikit-learn's digits."""

from contextlib import nullcontext
from typing import Annotated

import tables
import torch
import torch.nn.functional as F
import typer
from job_programs import resnet20
from sklearn.datasets import load_digits
from torch import Tensor

import dnnl_ops

BATCH, TRAINED = 64, 1280


def train(images: Tensor, labels: Tensor, seed: int, epochs: int) -> tuple[Tensor, float]:
    """The loss at each step, and the accuracy on the images that were held out."""
    torch.manual_seed(seed)
    model, losses = resnet20(channels=1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * TRAINED // BATCH)
    for _ in range(epochs):
        for batch in torch.randperm(TRAINED).split(BATCH):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
    with torch.no_grad():
        right = model.eval()(images[TRAINED:]).argmax(1) == labels[TRAINED:]
    return torch.tensor(losses), right.float().mean().item()


def main(
    threads: Annotated[int, typer.Option(min=2)] = 2,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    epochs: Annotated[int, typer.Option(min=1)] = 4,
) -> None:
    """Compare the patch, and stock on one thread, with stock. Needs the `examples` extra."""
    digits = load_digits()
    images = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, size=16, mode="bilinear")
    ways = {
        "Stock": (threads, nullcontext),
        "Stock on 1 thread": (1, nullcontext),
        "Patched": (threads, dnnl_ops.patch),
    }
    lines = []
    for seed in range(seeds):
        runs = {}
        for way, (team, context) in ways.items():
            torch.set_num_threads(team)
            with context():  # type: ignore[operator]
                runs[way] = train(images, torch.tensor(digits.target), seed, epochs)
        for way, (losses, accuracy) in runs.items():
            gaps = (losses - runs["Stock"][0]).abs()
            figures = f"{gaps[:3].max():.0e}", f"{gaps.mean():.4f}", f"{losses[-20:].mean():.4f}"
            lines.append([str(seed), way, *figures, f"{accuracy:.1%}"])
    headers = ["Seed", "Run", "Loss's gap, first 3 steps", "Mean gap", "Last epoch's loss", "Accuracy"]
    tables.markdown("Learning", headers, lines)


if __name__ == "__main__":
    typer.run(main)
