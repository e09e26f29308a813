"""Train a small pooling network on scikit-learn's digits, alone or under torchrun.

    python examples/train.py --device dpcpp
    torchrun --nproc-per-node 2 examples/train.py --device dpcpp

With `--device cpu` this is stock PyTorch. The processes split each batch between them, so the losses
are the same on either device and for any number of processes, within rounding.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import Tensor, nn

import dnnl_ops

BATCH = 64
TRAINING_IMAGES = 24 * BATCH


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, padding_mode="reflect"),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=1, padding=1),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(3),
        nn.Flatten(),
        nn.Linear(32 * 3 * 3, 10),
    )


def digits(device: torch.device) -> tuple[Tensor, Tensor]:
    pixels, labels = load_digits(return_X_y=True)
    images = torch.tensor(pixels, dtype=torch.float32, device=device).view(-1, 1, 8, 8)
    return (images - images.mean()) / images.std(), torch.tensor(labels, device=device)


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, labels: Tensor) -> float:
    """The mean loss over all processes."""
    rank, processes = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    total = torch.zeros((), device=images.device)
    for batch in torch.randperm(len(images)).split(BATCH):
        mine = batch[rank::processes]
        loss = nn.functional.cross_entropy(model(images[mine]), labels[mine], reduction="sum")
        optimizer.zero_grad()
        (loss * processes / len(batch)).backward()  # the processes' gradients are averaged
        optimizer.step()
        total += loss.detach()
    if dist.is_initialized():
        dist.all_reduce(total)
    return total.item() / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "dpcpp"], default="cpu")
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    device = dnnl_ops.device() if options.device == "dpcpp" else torch.device("cpu")

    torch.manual_seed(0)
    images, labels = digits(device)
    model = trained = network().to(device)
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        trained = nn.parallel.DistributedDataParallel(model)
    leads = not dist.is_initialized() or dist.get_rank() == 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)

    with dnnl_ops.record() as report:
        for epoch in range(1, options.epochs + 1):
            loss = train_epoch(trained, optimizer, images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])
            if leads:
                print(f"epoch {epoch}  loss {loss:.6f}")
    if leads:
        with torch.no_grad():
            right = model(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]
        print(f"accuracy on {len(right)} unseen digits: {right.float().mean().item():.1%}")
        if report.rows:
            print(report)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
