"""`--transformers`, on small models with random weights."""

from importlib.util import find_spec
from itertools import islice

import pytest
import torch

from dnnl_ops.bench.transformers import contestants, jobs, limits, peers, samples
from dnnl_ops.bench.transformers.jobs import Job
from dnnl_ops.measure.timing import Effort

transformers = pytest.importorskip("transformers")
pytest.importorskip("skimage")


def padded(_):
    mask = (torch.arange(9) < torch.tensor([[9], [4]])).long()
    return {"input_ids": torch.arange(1, 10) * mask, "attention_mask": mask}


def prompt(_):
    return {name: tensor[:1] for name, tensor in padded(_).items()}


@pytest.fixture
def small_jobs(tmp_path, monkeypatch):
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    bert = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=64))
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    bert.save_pretrained(tmp_path / "bert")
    gpt2.save_pretrained(tmp_path / "gpt2")
    small = [
        Job("bert", jobs.ENCODERS, str(tmp_path / "bert"), "AutoModel", padded),
        Job("gpt2", jobs.GENERATE, str(tmp_path / "gpt2"), "AutoModelForCausalLM", prompt),
        Job("absent", jobs.ENCODERS, str(tmp_path), "BertModel", padded),
    ]
    monkeypatch.setattr(jobs, "JOBS", small)
    monkeypatch.setattr(contestants, "EFFORT", Effort(3, 0))
    monkeypatch.setenv("DNNL_OPS_CACHE_DIR", str(tmp_path / "cache"))


def test_the_runtimes_get_a_fused_export_that_is_made_once(small_jobs, measured, tmp_path, monkeypatch):
    if not (find_spec("onnxruntime") and find_spec("openvino")):
        pytest.skip("needs the peers extra")
    names = ["onnxruntime", "openvino", "onnxruntime-int8"]
    options = ["--transformers", "--filter=bert", *(f"--contestant={name}" for name in names)]
    found = measured(*options)[0]["cases"][0]["results"]
    assert [name for name in names if found[name]["seconds"]] == names
    assert [name for name in names if found[name]["lossy"]] == ["onnxruntime-int8"]
    assert 0.9 < found["onnxruntime-int8"]["figures"]["cosine"] < 1
    (fused,) = (tmp_path / "cache").glob("exports/*/fused.onnx")
    assert b"SkipLayerNormalization" in fused.read_bytes()

    monkeypatch.delattr(peers, "_Positional")
    assert measured(*options[:3])[0]["cases"][0]["results"]["onnxruntime"]["seconds"]


def test_generation_gives_tokens_a_second_and_other_tokens_fail(small_jobs, measured, bench, monkeypatch):
    options = ["--transformers", "--filter=generate", "--contestant=optimize"]
    monkeypatch.setattr(contestants, "_optimize", lambda model: model)
    ours = measured(*options)[0]["cases"][0]["results"]["optimize"]
    assert ours["figures"]["tokens a second"] == pytest.approx(jobs.NEW_TOKENS / ours["seconds"])

    monkeypatch.setattr(contestants, "_optimize", lambda model: type(model)(model.config).eval())
    assert "did not give stock's answer on gpt2" in bench(*options).stderr


def test_a_stream_shows_the_one_slow_request(monkeypatch, measured):
    now = [0.0]

    class Encoder(torch.nn.Module):
        def __init__(self, costs):
            super().__init__()
            self.costs = iter(costs)

        def encode(self, texts, **_):
            now[0] += next(self.costs)
            return torch.ones(len(texts))

    stock, ours = Encoder([2] * 99), Encoder([9, 9, 1, 1, 61] + [1] * 99)
    monkeypatch.setattr(Job, "missing", "")
    monkeypatch.setattr(contestants, "load", lambda *_: stock)
    monkeypatch.setattr(contestants, "_optimize", lambda _: ours)
    monkeypatch.setattr(contestants, "perf_counter", lambda: now[0])
    result = measured("--transformers", "--filter=stream")[0]["cases"][0]["results"]["optimize"]
    assert (result["speedup"], result["figures"]) == (1, {"times stock's time at worst": 30.5})


def test_the_work_of_a_model_is_that_of_its_layers_with_weights():
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Conv1d(3, 5, 2), torch.nn.Linear(3, 7))
    _, work = limits.work_of(model, lambda: model(torch.zeros(2, 3, dtype=torch.long)))
    assert work == (2 * (30 * 6 + 21 * 10), 4 * (30 + 21))
    assert limits.Work(*limits.each_second())._replace(bytes=0).share(4) == {"of the peak": 0.25}


def test_the_samples_are_varied_and_repeat():
    first, again = (list(islice(samples.requests(), 60)) for _ in range(2))
    assert first == again
    assert len({(len(texts), max(map(len, texts))) for texts in first}) > 50
    assert 0.05 < samples.speech().std() < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--memory"], "--memory needs --transformers"),
        (["--lossy"], "--lossy needs --models or --transformers"),
        (["--transformers", "--models"], "cannot be used with --models"),
        (["--transformers", "--filter=absent"], "cannot load"),
    ],
)
def test_refusals(small_jobs, bench, arguments, message):
    assert message in bench(*arguments).stderr
