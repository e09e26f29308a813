"""Search Python's language reference by meaning: embed every paragraph, then rerank the nearest few.

Needs the `examples` extra. Two models (about 90 MB each) are downloaded from Hugging Face on first use.
"""

import argparse
import textwrap
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter

import dnnl_ops

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTIONS = ["Which code runs even when an error is raised?", "How do I leave a loop early?"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--text", type=Path, help="search this file, whose paragraphs blank lines separate")
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_text(encoding="utf-8") if arguments.text else "\n\n".join(topics.values())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")
    found = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    passages = sorted({paragraph for paragraph in found if paragraph.endswith((".", "?", "!"))})
    if not passages:
        parser.error(f"{arguments.text} has no paragraph that ends a sentence")

    from sentence_transformers import CrossEncoder, SentenceTransformer  # Slow to import.

    # These two calls are all that dnnl-ops adds. Each model's first use takes a few seconds longer.
    embedder = dnnl_ops.optimize(SentenceTransformer(EMBEDDER, device="cpu"))
    reranker = dnnl_ops.optimize(CrossEncoder(RERANKER, device="cpu"))

    start = perf_counter()
    index = embedder.encode(passages, convert_to_tensor=True, normalize_embeddings=True)
    print(f"Indexed {len(passages)} paragraphs in {perf_counter() - start:.1f} s.")

    for question in arguments.questions:
        start = perf_counter()
        scores = index @ embedder.encode(question, convert_to_tensor=True)
        nearest = [passages[number] for number in scores.topk(min(8, len(passages))).indices]
        best = nearest[reranker.predict([(question, passage) for passage in nearest]).argmax()]
        print(f"\n{question} ({1000 * (perf_counter() - start):.0f} ms)")
        print(textwrap.fill(best, 100, initial_indent="    ", subsequent_indent="    "))


if __name__ == "__main__":
    main()
