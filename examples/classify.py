"""Classify a photograph with a pretrained ResNet-50, and show which engine ran each layer.

Needs the `examples` extra. The model (about 100 MB) is downloaded from Hugging Face on first use.
"""

import argparse
import sys
from contextlib import nullcontext

import torch
from PIL import Image, ImageOps
from skimage import data

import dnnl_ops

MODEL = "microsoft/resnet-50"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image", nargs="?", help="an image file (default: scikit-image's photograph of a cat)"
    )
    parser.add_argument("--device", choices=["cpu", "dpcpp"], default="cpu")
    arguments = parser.parse_args()
    try:
        image = Image.open(arguments.image) if arguments.image else Image.fromarray(data.chelsea())
        photograph = ImageOps.exif_transpose(image).convert("RGB")
        device = dnnl_ops.device() if arguments.device == "dpcpp" else torch.device("cpu")
    except (OSError, RuntimeError) as error:
        parser.error(str(error))

    from transformers import AutoImageProcessor, AutoModelForImageClassification  # Slow to import.

    pixels = AutoImageProcessor.from_pretrained(MODEL)(photograph, return_tensors="pt").pixel_values
    model = AutoModelForImageClassification.from_pretrained(MODEL).eval()

    with torch.no_grad():
        stock = model(pixels).logits[0].softmax(0)
        # CPU tensors reach dnnl-ops through the patch. The device needs none.
        with dnnl_ops.patch() if device.type == "cpu" else nullcontext(), dnnl_ops.record() as report:
            ours = model.to(device)(pixels.to(device)).logits[0].softmax(0).cpu()

    top_five = ours.topk(5).indices.tolist()
    print(f"{'dnnl-ops':>8}  {'stock':>7}  class")
    for index in top_five:
        print(f"{ours[index]:8.2%}  {stock[index]:7.2%}  {model.config.id2label[index]}")
    print(f"\n{report}\n")
    if top_five != stock.topk(5).indices.tolist():
        sys.exit("The top five differ from stock's.")
    print(f"The top five on {device.type} are stock's.")


if __name__ == "__main__":
    main()
