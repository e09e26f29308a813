"""Small random transformers are one plan each, through their library's own entry points."""

import copy
import types

import pytest
import torch
from support.networks import Wired, assert_same
from torch import nn

import dnnl_ops
from dnnl_ops.inference.capture import cache
from dnnl_ops.inference.runtime.plan import Plan

T = pytest.importorskip("transformers")
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = SMALL | {"vocab_size": 99, "initializer_range": 0.3}


@pytest.fixture(autouse=True)
def work(monkeypatch):
    """Counts the captures and the plans that are made."""
    counts, capture, start = types.SimpleNamespace(captures=0, plans=0), cache.capture, Plan.__init__

    def count(name, function):
        return lambda *args: (setattr(counts, name, getattr(counts, name) + 1), function(*args))[1]

    monkeypatch.setattr(cache, "capture", count("captures", capture))
    monkeypatch.setattr(Plan, "__init__", count("plans", start))
    with torch.no_grad():
        yield counts


def text(batch, length, pads_left=False):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    mask[0] = True
    mask = mask.flip(1) if pads_left else mask
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask.long()}


def in_plans(function, *args, **kwargs):
    """The result of a call in which PyTorch ran nothing, and the report's rows."""
    with dnnl_ops.record() as report:
        result = function(*args, **kwargs)
    assert [(row.op, row.reason) for row in report.rows if row.engine != "plan"] == []
    assert "simd: attention" in {row.reason for row in report.rows}
    return result, report.rows


ENCODERS = {
    "bert": lambda: T.BertModel(T.BertConfig(**TEXT)),
    "eager": lambda: T.BertForSequenceClassification(T.BertConfig(**TEXT, attn_implementation="eager")),
    "roberta": lambda: T.RobertaForSequenceClassification(T.RobertaConfig(**TEXT)),
    "distilbert": lambda: T.DistilBertForSequenceClassification(T.DistilBertConfig(**TEXT, hidden_dim=48)),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_one_capture_serves_every_batch_and_length(name, work):
    model = ENCODERS[name]().eval()
    fast, requests = (
        dnnl_ops.optimize(model),
        [text(1, 9), text(5, 37), text(3, 12, True), text(2, 1), text(1, 1)],
    )
    requests[1]["attention_mask"][1] = 0
    requests[1]["attention_mask"][2, ::2] = 0
    for request in requests:
        assert_same(in_plans(fast, **request)[0], model(**request))
    assert (work.captures, work.plans) == (1, 1)


def test_hidden_states_that_hooks_collect(work):
    model, request = ENCODERS["bert"]().eval(), text(2, 7)
    fast = dnnl_ops.optimize(model)
    fast(**request, output_hidden_states=True)
    for options in {"output_hidden_states": True}, {}:
        assert_same(in_plans(fast, **request, **options)[0], model(**request, **options))


def test_the_rows_of_padding_are_skipped_under_masked_pooling(monkeypatch):
    def forward(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        weights = attention_mask[..., None].expand(tokens.shape).float()
        return nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9))

    model, request = Wired(forward, encoder=ENCODERS["bert"]()), text(4, 30)
    fast, nodes = dnnl_ops.optimize(model), []
    monkeypatch.setattr(
        "dnnl_ops.inference.passes.PASSES",
        [*dnnl_ops.inference.passes.PASSES, lambda x: nodes.extend(x.nodes())],
    )
    assert_same(in_plans(fast, **request)[0], model(**request))
    assert {node["live"] is not None for node in nodes if node.op == "linear"} == {True}


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: T.ViTForImageClassification(T.ViTConfig(**SMALL, image_size=32, patch_size=8)), (3, 32, 32)),
        (lambda: T.Dinov2Model(T.Dinov2Config(**SMALL, image_size=48, patch_size=8)), (3, 32, 32)),
        (
            lambda: T.Wav2Vec2ForCTC(
                T.Wav2Vec2Config(
                    **SMALL, conv_dim=[16] * 7, num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=2
                )
            ),
            (4000,),
        ),
    ],
    ids=["vit", "dinov2", "wav2vec2"],
)
def test_images_and_sound(make, shapes, work):
    model = make().eval()
    fast = dnnl_ops.optimize(model)
    for batch in 1, 3:
        x = torch.randn(batch, *shapes[:-1], shapes[-1] * batch if len(shapes) == 1 else shapes[-1])
        assert_same(in_plans(fast, x)[0], model(x))
    assert work.captures == 1


T5 = {
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 1,
    "num_heads": 4,
    "feed_forward_proj": "gated-gelu",
}
DECODERS = {
    "gpt2": lambda: T.GPT2LMHeadModel(T.GPT2Config(**TEXT | {"num_hidden_layers": 1})),
    "llama": lambda: T.LlamaForCausalLM(T.LlamaConfig(**TEXT, num_key_value_heads=2)),
    "t5": lambda: T.T5ForConditionalGeneration(T.T5Config(**T5, vocab_size=99, decoder_start_token_id=0)),
}


def tokens(count):
    return {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}


@pytest.mark.parametrize("name", DECODERS)
def test_generate(name, work):
    model, request = DECODERS[name]().eval(), text(3, 11, name != "t5")
    fast = dnnl_ops.optimize(model)
    fast.generate(**request, **tokens(2))
    before = copy.copy(work)
    for options in tokens(140), tokens(5) | {"num_beams": 2}, tokens(5) | {"do_sample": True}:
        torch.manual_seed(0)
        result = in_plans(fast.generate, **request, **options)[0]
        torch.manual_seed(0)
        assert torch.equal(result, model.generate(**request, **options))
    assert work == before, "a new token needs no capture and no plan"


def test_whisper():
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
    }
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = T.WhisperConfig(
        vocab_size=99,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=20,
        begin_suppress_tokens=None,
        init_std=0.3,
        **sizes,
        **ids,
    )
    model, sound = T.WhisperForConditionalGeneration(config).eval(), torch.randn(2, 8, 40)
    assert torch.equal(
        in_plans(dnnl_ops.optimize(model).generate, sound, **tokens(6))[0], model.generate(sound, **tokens(6))
    )


def test_the_cache_grows_in_place_and_stays_its_user_s():
    model = DECODERS["gpt2"]().eval()
    fast, ids = dnnl_ops.optimize(model), torch.randint(99, (2, 9))
    ours, theirs = (module(ids[:, :4]).past_key_values for module in (fast, model))

    def step(at):
        assert_same(
            *(
                x(ids[:, at : at + 1], past_key_values=past).logits
                for x, past in ((fast, ours), (model, theirs))
            )
        )
        torch.testing.assert_close(ours.layers[0].keys, theirs.layers[0].keys)
        return ours.layers[0].keys.data_ptr()

    assert step(4) == step(5)
    kept, saved = ours.layers[0].keys, copy.deepcopy(ours)
    step(6)
    ours.layers[0].keys.zero_(), theirs.layers[0].keys.zero_()
    assert torch.equal(kept, saved.layers[0].keys)
    ours.crop(-2), theirs.crop(-2)
    step(7)
    assert_same(*(x(ids[:, 6:], past_key_values=copy.deepcopy(saved)).logits for x in (fast, model)))


def test_a_wrapper_in_training_mode_and_a_pipeline():
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.Dropout()).eval())
    assert dnnl_ops.optimize(model).training
    pipeline = types.SimpleNamespace(model=model[0], tokenizer=object())
    fast = dnnl_ops.optimize(pipeline)
    with dnnl_ops.record() as report:
        fast.model(torch.randn(2, 4))
    assert report.rows[0].engine == "plan" and fast.tokenizer is pipeline.tokenizer
    assert "forward" not in vars(pipeline.model)


def test_a_model_that_gets_no_plan_is_not_traced(work):
    fast = dnnl_ops.optimize(ENCODERS["bert"]().eval().double())
    with dnnl_ops.record() as report:
        fast(**text(2, 5))
    assert "its weights are torch.float64" in report.rows[-1].reason and work.captures == 0


@pytest.mark.parametrize("options", [{"batch_first": True}, {"norm_first": True, "activation": "gelu"}])
def test_torch_s_own_transformer(recent_torch, options):
    model = nn.Transformer(16, 2, 1, 1, 24, **options).eval()
    fast = dnnl_ops.optimize(model)
    source, target = torch.randn(5, 5, 16), torch.randn(5, 5, 16)
    masks = {"tgt_mask": model.generate_square_subsequent_mask(5), "tgt_is_causal": True}
    assert_same(in_plans(fast, source, target, **masks)[0], model(source, target, **masks))
    on_the_right = torch.arange(5) > torch.tensor([[4], [2], [0], [3], [1]])
    for padding in on_the_right, on_the_right.flip(1):
        assert_same(in_plans(fast.encoder, source, None, padding)[0], model.encoder(source, None, padding))


def test_multi_head_attention_with_its_weights(recent_torch):
    model, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    fast, mask = dnnl_ops.optimize(model), torch.arange(5) > torch.tensor([[3], [-1]])
    with dnnl_ops.record() as report:
        assert_same(fast(x, x, x, mask), model(x, x, x, mask))
    assert {row.engine for row in report.rows} == {"plan"}
