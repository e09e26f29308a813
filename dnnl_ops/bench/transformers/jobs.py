"""The jobs of `--transformers`. Their weights come from Hugging Face on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

import torch

from dnnl_ops.bench.transformers import samples

ENCODERS, CLASSIFIERS, STREAM, GENERATE, SPEECH = "encoders", "classifiers", "stream", "generate", "speech"
CONVOLUTIONAL = "convolutional"  # Lower precisions need trained weights: random ones magnify any error.
NEW_TOKENS = 32
SENTENCE_TRANSFORMER = "SentenceTransformer"


@dataclass(frozen=True)
class Job:
    name: str
    family: str
    title: str  # the model's name on Hugging Face
    loader: str  # the class that loads it
    prepare: Callable[[str], Any]  # makes the input, given the title

    def __str__(self) -> str:
        return self.name

    @property
    def missing(self) -> str:
        needed = ["transformers", "skimage", *["sentence_transformers"] * (self.family == STREAM)]
        absent = [name for name in needed if not find_spec(name)]
        return f"{absent[0]} not installed (the `transformers` extra)" if absent else ""

    def run(self, model: Any, input: Any) -> Any:
        if self.family == STREAM:
            return model.encode(input, convert_to_tensor=True)
        if self.family == SPEECH:
            return model.generate(**input, language="en", task="transcribe")[0]
        if self.family == GENERATE:
            lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
            return model.generate(**input, **lengths, do_sample=False, pad_token_id=0)[0, -NEW_TOKENS:]
        return list(model(**input).values())


@lru_cache(1)
def load(title: str, loader: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if loader == SENTENCE_TRANSFORMER:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(title, device="cpu")
    return getattr(transformers, loader).from_pretrained(title, dtype=torch.float32, **options).eval()


def processor(title: str) -> Any:
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(title)


def _text(title: str, passages: int = 0, paired: bool = False) -> dict[str, Any]:
    """The query, or a padded batch of passages, or each of those after the query."""
    texts = samples.passages(passages) or [samples.QUERY]
    sides = [[samples.QUERY] * passages, texts] if paired else [texts]
    return dict(
        processor(title)(
            *sides, padding=True, return_token_type_ids="distil" not in title, return_tensors="pt"
        )
    )


def _query(_: str) -> list[str]:
    return [samples.QUERY]


def _prompt(title: str) -> dict[str, Any]:
    text = "Explain to a child, in a few simple sentences, why the sky is blue during the day."
    return dict(processor(title)(text, return_token_type_ids=False, return_tensors="pt"))


def _images(title: str, count: int) -> dict[str, Any]:
    return dict(processor(title)(samples.photographs(count), return_tensors="pt"))


def _speech(title: str) -> dict[str, Any]:
    return dict(processor(title)(samples.speech(), sampling_rate=samples.SAMPLING_RATE, return_tensors="pt"))


_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_BERT = "google-bert/bert-base-uncased", "AutoModel"
_VIT = "google/vit-base-patch16-224", "AutoModelForImageClassification"
_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification"
_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", _RERANKER[1]

# Jobs on one model stand together, so that they share its loading and its capture.
JOBS = [
    Job("minilm-query", ENCODERS, _MINILM, "AutoModel", _text),
    Job("minilm-batch", ENCODERS, _MINILM, "AutoModel", partial(_text, passages=16)),
    Job("bert-query", ENCODERS, *_BERT, _text),
    Job("bert-batch", ENCODERS, *_BERT, partial(_text, passages=6)),
    Job("vit-image", ENCODERS, *_VIT, partial(_images, count=1)),
    Job("vit-batch", ENCODERS, *_VIT, partial(_images, count=2)),
    Job("reranker-pair", ENCODERS, *_RERANKER, partial(_text, passages=1, paired=True)),
    Job("reranker-batch", CLASSIFIERS, *_RERANKER, partial(_text, passages=16, paired=True)),
    Job("sentiment-batch", CLASSIFIERS, *_SENTIMENT, partial(_text, passages=8)),
    Job("minilm-stream", STREAM, _MINILM, SENTENCE_TRANSFORMER, _query),
    Job("gpt2", GENERATE, "openai-community/gpt2", "AutoModelForCausalLM", _prompt),
    Job("smollm2", GENERATE, "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", _prompt),
    Job("flan-t5", GENERATE, "google/flan-t5-small", "AutoModelForSeq2SeqLM", _prompt),
    Job("whisper", SPEECH, "openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", _speech),
    Job("resnet50", CONVOLUTIONAL, "microsoft/resnet-50", _VIT[1], partial(_images, count=1)),
]
LONG = Job("minilm-long", ENCODERS, _MINILM, "AutoModel", _text)  # for --memory only
