"""The runtimes, each with its own optimisations for transformers. Exports are made once, and kept."""

import hashlib
import logging
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from dnnl_ops.bench.peers import ipex, runtimes
from dnnl_ops.bench.transformers.jobs import NEW_TOKENS, SPEECH, Job, load, processor
from dnnl_ops.environment import cache_directory
from dnnl_ops.measure.timing import Contestant


def _kept(job: Job, maker: str, name: str, make: Callable[[Path], object]) -> str:
    """The file `name` that `make` writes, for this revision of the model and these versions."""
    revision = getattr(load(job.title, job.loader).config, "_commit_hash", None)
    key = [job.title, revision, name, *map(metadata.version, ("torch", "transformers", maker))]
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    folder = cache_directory() / "exports" / f"{Path(job.title).name}-{digest}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=folder.parent) as draft,
            torch.no_grad(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            (made := Path(draft, "made")).mkdir()
            make(made / name)
            made.rename(folder)
    return str(folder / name)


class _Positional(torch.nn.Module):
    def __init__(self, job: Job, names: list[str], attention: str) -> None:
        super().__init__()
        self.model = load.__wrapped__(job.title, job.loader, attn_implementation=attention)
        self.names = names
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.model(**dict(zip(self.names, inputs, strict=True))).values())


def _example(input: dict[str, Any]) -> dict[str, Any]:
    """A batch with padding, or a trace could leave the mask out."""
    example = {name: torch.cat([tensor[:1]] * 2) for name, tensor in input.items()}
    if "attention_mask" in example:
        example["attention_mask"][1, 2:] = 0
    return example


def _onnx(job: Job, input: dict[str, Any], outputs: list[str]) -> str:
    """With attention written out, which is the form that ONNX Runtime's optimizer knows."""
    axes = {name: {a: f"{name}_{a}" for a in range(2 if x.dim() == 2 else 1)} for name, x in input.items()}

    def make(path: Path) -> None:
        module = _Positional(job, list(input), "eager")
        runtimes.export(module, _example(input), outputs, path, dynamic_axes=axes, opset_version=17)

    return _kept(job, "onnx", "plain.onnx", make)


def _for_onnx_runtime(job: Job, input: dict[str, Any], plain: str, int8: bool) -> list[str]:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    def fuse(path: Path) -> None:
        config, kind = load(job.title, job.loader).config, "bert" if "input_ids" in input else "vit"
        fused = optimize_model(plain, kind, config.num_attention_heads, config.hidden_size, opt_level=0)
        fused.save_model_to_file(str(path))

    def quantize(path: Path) -> None:  # Without reduce_range, its sums saturate on a CPU that lacks VNNI.
        options: dict[str, Any] = {"per_channel": True, "reduce_range": True}
        options["extra_options"] = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused, path, ["MatMul", "Attention"], **options)

    logging.disable(logging.WARNING)  # Both tools give advice through the root logger.
    try:
        fused = _kept(job, "onnxruntime", "fused.onnx", fuse)
        return [_kept(job, "onnxruntime", "int8.onnx", quantize)] if int8 else [fused, plain]
    finally:
        logging.disable(logging.NOTSET)


def _for_openvino(job: Job, input: dict[str, Any]) -> str:
    """From torch, which keeps attention as one operation."""
    import openvino as ov

    def make(path: Path) -> None:
        module = _Positional(job, list(input), "sdpa")
        model = ov.convert_model(module, example_input=tuple(_example(input).values()))
        ov.save_model(model, path, compress_to_fp16=False)

    return _kept(job, "openvino", "model.xml", make)


def exported(job: Job, input: dict[str, Any], expected: Any, runtime: str, int8: bool = False) -> Contestant:
    runtimes.require(runtime)
    outputs = {f"output_{index}": torch.zeros_like(part) for index, part in enumerate(expected)}
    plain = _onnx(job, input, list(outputs))
    is_ort = runtime == "onnxruntime"
    forms = _for_onnx_runtime(job, input, plain, int8) if is_ort else [_for_openvino(job, input), plain]
    arrays = ({name: tensor.numpy() for name, tensor in group.items()} for group in (input, outputs))
    return runtimes.RUNTIMES[runtime](forms, next(arrays), next(arrays), lambda _: list(outputs.values()))


def intels_extension(job: Job, input: dict[str, Any], _: Any, name: str) -> Contestant:
    return ipex.host(name, partial(_under_ipex, job, input, name))


@torch.no_grad()
def _under_ipex(job: Job, input: dict[str, Any], name: str) -> Contestant:
    module = ipex.transformed(name, _Positional(job, list(input), "sdpa"), *input.values())
    return ipex.warmed(lambda: list(module(*input.values())), torch.no_grad)


def ctranslate2(job: Job, input: dict[str, Any], _: Any, precision: str) -> Contestant:
    runtimes.require("ctranslate2", "transformers")
    import ctranslate2 as ct2

    path = _kept(job, "ctranslate2", "model", ct2.converters.TransformersConverter(job.title).convert)
    options = {"compute_type": precision, "intra_threads": torch.get_num_threads()}
    if job.family == SPEECH:
        whisper, features = ct2.models.Whisper(path, **options), input["input_features"].numpy()
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        return Contestant(
            lambda: whisper.generate(ct2.StorageView.from_array(features), [prompt], beam_size=1)[0],
            own_threads=True,
            finish=lambda result: torch.tensor(result.sequences_ids[0]),
        )
    tokenizer = processor(job.title)
    prompt = tokenizer.convert_ids_to_tokens(input["input_ids"][0])
    if load(job.title, job.loader).config.is_encoder_decoder:
        translator = ct2.Translator(path, **options)
        lengths: dict[str, Any] = {"min_decoding_length": NEW_TOKENS, "max_decoding_length": NEW_TOKENS}

        def step() -> list[str]:
            return translator.translate_batch([prompt], beam_size=1, **lengths)[0].hypotheses[0]
    else:
        generator = ct2.Generator(path, **options)
        lengths = {"min_length": NEW_TOKENS, "max_length": NEW_TOKENS, "include_prompt_in_result": False}

        def step() -> list[str]:
            return generator.generate_batch([prompt], **lengths)[0].sequences[0]

    return Contestant(
        step, own_threads=True, finish=lambda x: torch.tensor(tokenizer.convert_tokens_to_ids(x))
    )
