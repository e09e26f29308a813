"""The jobs' text, photographs and speech. Nothing is downloaded."""

import re
import wave
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

QUERY = "How do I catch several kinds of exception at once?"
SAMPLING_RATE = 16_000


@cache
def _paragraphs() -> list[str]:
    """The prose of Python's language reference, which comes with Python."""
    from pydoc_data.topics import topics

    found = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return sorted({text for text in found if re.fullmatch(r"[A-Z][a-z].*\.", text) and 40 < len(text) < 500})


def passages(count: int) -> list[str]:
    return Random(0).sample(_paragraphs(), count)


def requests(sizes: tuple[int, ...] = (1, 1, 1, 1, 2, 3, 5, 8), words: int = 100) -> Iterator[list[str]]:
    """What a server of embeddings gets: texts of any length, most of them alone. The same on every call."""
    random = Random(0)
    while True:
        texts = random.sample(_paragraphs(), random.choice(sizes))
        yield [" ".join(text.split()[: random.randint(3, words)]) for text in texts]


def photographs(count: int) -> list[Any]:
    from PIL import Image
    from skimage import data

    return [Image.fromarray(load()) for load in (data.chelsea, data.coffee)[:count]]


def speech() -> np.ndarray:
    """One sentence, spoken by eSpeak NG."""
    with wave.open(str(Path(__file__).with_name("speech.wav"))) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.uint8).astype(np.float32) / 128 - 1
