"""Measures what each lower precision costs pretrained models, on real text and photographs."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from random import Random
from typing import Annotated, Any

import torch
import typer
import verdicts
from torch import Tensor

import dnnl_ops
from dnnl_ops.bench.transformers import samples
from dnnl_ops.bench.transformers.jobs import load, processor

WAYS = ["int8", "bfloat16", "bfloat16-model", "autocast"]
Answers = Callable[[Any], Tensor]  # of a model, in float32


def token_outputs(title: str) -> Answers:
    batch = processor(title)(samples.passages(12), padding=True, return_tensors="pt")
    return lambda model: model(**batch).last_hidden_state[batch.attention_mask.bool()].float()


def losses(title: str) -> Answers:
    """The same model meets each text in turn, so all but the first are new to its check."""
    text = processor(title)(" ".join(samples.passages(80)), return_tensors="pt", verbose=False).input_ids
    pieces = [piece.clone() for piece in text[:, :2048].split(256, 1)]

    def loss(model: Any, tokens: Tensor) -> Tensor:
        logits = model(tokens, use_cache=False).logits[0, :-1].float()
        return torch.nn.functional.cross_entropy(logits, tokens[0, 1:])

    return lambda model: torch.stack([loss(model, piece) for piece in pieces])


def logits_of_crops(title: str) -> Answers:
    from PIL import Image
    from skimage import data

    photographs = [Image.fromarray(x()) for x in (data.chelsea, data.coffee, data.rocket, data.astronaut)]
    random, crops = Random(0), []
    for photograph in photographs * 25:
        side = int(min(photograph.size) * random.uniform(0.6, 1))
        left, top = (random.randint(0, size - side) for size in photograph.size)
        crops.append(photograph.crop((left, top, left + side, top + side)))
    batches = processor(title)(crops, return_tensors="pt").pixel_values.split(4)
    return lambda model: torch.cat([model(x.to(model.dtype)).logits.float() for x in batches])


def cosine(actual: Tensor, exact: Tensor, way: str) -> tuple[str, bool]:
    mean = float(torch.cosine_similarity(actual, exact, -1).mean())
    return f"mean cosine {mean:.5f}", mean >= (0.995 if way == "int8" else 0.999)


def perplexity(actual: Tensor, exact: Tensor, way: str) -> tuple[str, bool]:
    change = float((actual - exact).mean().expm1())
    return f"perplexity {change:+.2%}", change <= 0.02


def top_class(actual: Tensor, exact: Tensor, way: str) -> tuple[str, bool]:
    same = int((actual.argmax(1) == exact.argmax(1)).sum())
    text, is_close = cosine(actual, exact, way)
    return f"the same top class on {same} of {len(exact)}, {text}", is_close and same >= 0.97 * len(exact)


_ENCODER = "AutoModel", token_outputs, cosine
_DECODER = "AutoModelForCausalLM", losses, perplexity
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": _ENCODER,
    "google-bert/bert-base-uncased": _ENCODER,
    "FacebookAI/roberta-base": _ENCODER,
    "openai-community/gpt2": _DECODER,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _DECODER,
    "microsoft/resnet-50": ("AutoModelForImageClassification", logits_of_crops, top_class),
}


def check(ways: list[str], title: str) -> str:
    loader, prepare, judge = MODELS[title]
    model, answers, lines, passes = load(title, loader), prepare(title), "", True
    exact = answers(model)
    for way in ways:
        source = deepcopy(model).bfloat16() if way == "bfloat16-model" else model
        fast = dnnl_ops.optimize(source, precision=way if way in WAYS[:2] else "float32")
        with torch.autocast("cpu", enabled=way == "autocast"), dnnl_ops.record() as report:
            text, is_good = judge(answers(fast), exact, way)
        assert any(row.engine == "plan" for row in report.rows), f"{way} got no plan"
        wider = sorted({row.reason for row in report.rows if ", as " in row.reason})
        lines, passes = lines + f"\n    {way}: " + "; ".join([text, *wider]), passes and is_good
    assert passes, lines
    return lines


def main(
    text: verdicts.Filter = None,
    ways: Annotated[
        list[str] | None, typer.Option("--way", help=f"Of {', '.join(WAYS)}. Repeatable.")
    ] = None,
) -> None:
    """Each answer is held against stock's in float32. Downloads about 2 GB."""
    if not set(ways or ()) <= set(WAYS):
        raise typer.BadParameter(f"must be one of {', '.join(WAYS)}", param_hint="--way")
    verdicts.check_each(MODELS, partial(check, ways or WAYS), text)


if __name__ == "__main__":
    typer.run(main)
