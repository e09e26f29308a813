"""Checks `optimize` on pretrained transformers, through their libraries' own entry points."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
import transformers
import typer
import verdicts

import dnnl_ops
from dnnl_ops.bench.transformers import samples
from dnnl_ops.bench.transformers.jobs import load, processor

Uses = Callable[[Any], Iterator[Any]]  # yields the answers of a model or a pipeline
PROMPTS = ["The capital of France is", "Translate to German: the weather has been very cold this week."]
LEAST_PLANNED = 0.9


def encode(model: Any) -> Iterator[Any]:
    yield model.encode(samples.QUERY)
    yield from map(model.encode, islice(samples.requests(), 8))


def rerank(model: Any) -> Iterator[Any]:
    yield model.predict([(samples.QUERY, passage) for passage in samples.passages(5)])
    yield model.predict([(samples.QUERY, "Yes.")])


def pipe(inputs: Callable[[], list[Any]], pipeline: Any) -> Iterator[Any]:
    yield from map(pipeline, inputs())
    yield pipeline(inputs(), batch_size=2)


class _Collector(transformers.generation.BaseStreamer, list[Any]):
    put = list.append

    def end(self) -> None:
        self.append("end")


def generate(model: Any) -> Iterator[Any]:
    if "whisper" in model.name_or_path:
        clips, options = (
            [samples.speech(), samples.speech()[:50_000]],
            {"sampling_rate": samples.SAMPLING_RATE},
        )
        prepare = partial(processor(model.name_or_path), return_tensors="pt", **options)
        one, batch = prepare(clips[0]), prepare(clips)
    else:
        tokenizer = processor(model.name_or_path)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        side = "right" if model.config.is_encoder_decoder else "left"
        prepare = partial(tokenizer, padding=True, padding_side=side, return_tensors="pt")
        one, batch = prepare(PROMPTS[0]), prepare(PROMPTS)
    run = partial(model.generate, max_new_tokens=10, do_sample=False)
    whole = run(**one, return_dict_in_generate=True, output_logits=True)
    yield whole["sequences"], whole["logits"]
    torch.manual_seed(0)
    yield run(**one, do_sample=True, temperature=0.8)
    yield run(**batch)
    yield run(**batch, num_beams=3)
    yield run(**one, streamer=(streamer := _Collector())), list(streamer)
    if not model.config.is_encoder_decoder:  # The cache that the user got must serve to go on.
        tokens, cache = whole.sequences, whole.past_key_values
        yield [(layer.keys.clone(), layer.values.clone()) for layer in cache.layers]
        yield run(tokens, attention_mask=torch.ones_like(tokens), past_key_values=cache)


def _cross_encoder(title: str) -> Any:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(title, device="cpu")


def _pipeline(task: str, inputs: Callable[[], list[Any]]) -> tuple[Callable[[str], Any], Uses]:
    return partial(transformers.pipeline, task, device="cpu"), partial(pipe, inputs)


_TEXTS, _IMAGES = partial(samples.passages, 3), partial(samples.photographs, 2)
MODELS: dict[str, tuple[Callable[[str], Any], Uses]] = {
    "sentence-transformers/all-MiniLM-L6-v2": (partial(load, loader="SentenceTransformer"), encode),
    "cross-encoder/ms-marco-MiniLM-L6-v2": (_cross_encoder, rerank),
    "google-bert/bert-base-uncased": _pipeline(
        "fill-mask", lambda: ["Paris is in [MASK].", "A [MASK] barks."]
    ),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": _pipeline("text-classification", _TEXTS),
    "FacebookAI/roberta-base": _pipeline("fill-mask", lambda: ["Paris is in <mask>.", "A <mask> barks."]),
    "google/vit-base-patch16-224": _pipeline("image-classification", _IMAGES),
    "facebook/dinov2-small": _pipeline("image-feature-extraction", _IMAGES),
    "facebook/wav2vec2-base-960h": _pipeline(
        "automatic-speech-recognition", lambda: [samples.speech()[:60_000], samples.speech()[:35_000]]
    ),
    "openai-community/gpt2": (partial(load, loader="AutoModelForCausalLM"), generate),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (partial(load, loader="AutoModelForCausalLM"), generate),
    "google/flan-t5-small": (partial(load, loader="AutoModelForSeq2SeqLM"), generate),
    "openai/whisper-tiny": (partial(load, loader="AutoModelForSpeechSeq2Seq"), generate),
}


def check(title: str) -> str:
    make, uses = MODELS[title]
    model = make(title)
    fast = dnnl_ops.optimize(model)
    return verdicts.same_and_planned(lambda: list(uses(fast)), list(uses(model)), LEAST_PLANNED)


def main(text: verdicts.Filter = None) -> None:
    """Every answer must be stock's, and most layers must run in plans. Downloads about 4 GB."""
    transformers.logging.set_verbosity_error()
    verdicts.check_each(MODELS, check, text)


if __name__ == "__main__":
    typer.run(main)
