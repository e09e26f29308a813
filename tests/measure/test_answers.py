import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dnnl_ops.measure.answers import MODEL_TOLERANCE, Mismatch, answer_of, check, cosine


@dataclass(slots=True)
class Detections:
    boxes: object


def cyclic(value):
    found = [value]
    found.append(found)
    return found


def verdict(actual, expected):
    try:
        return check(answer_of(actual, "y"), answer_of(expected, "y")), ""
    except Mismatch as why:
        return why.size, str(why)


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda x: (None, "text", {"logits": x}), "y[2]['logits']"),
        (Detections, "y.boxes"),
        (lambda x: SimpleNamespace(cache=[x]), "y.cache[0]"),
        (cyclic, "y[0]"),
        (lambda x: x.numpy()[::-1], "y"),
        (lambda x: np.array([None, x.tolist()], object), "y[1][0]"),
        (lambda x: x.max().item(), "y"),
        (lambda x: [x.repeat(9).tolist()], "y[0]"),
        (torch.Tensor.to_sparse, "y"),
        (lambda x: x * 1j, "y"),
    ],
)
def test_rounding_passes_and_more_does_not_wherever_the_value_lies(wrap, path):
    x = torch.tensor([1.0, -2.0])
    size, why = verdict(wrap(x * 1.00001), wrap(x))
    assert (size, why) == (pytest.approx(1e-5, rel=0.1), "")
    assert verdict(wrap(x * 1.01), wrap(x))[1] == f"{path} differs by 0.01 of its largest value"


@pytest.mark.parametrize(
    ("actual", "expected", "why"),
    [
        (torch.tensor([1000000, 2]), torch.tensor([1000001, 2]), "1 of 2 elements of y differ"),
        (torch.tensor([True]), torch.tensor([False]), "1 of 1 elements of y differ"),
        (torch.tensor([math.nan, 1]), torch.ones(2), "NaN or infinity in other places"),
        (torch.tensor([math.inf, 2]), torch.tensor([math.inf, 1]), "differs by 1 of"),
        (torch.ones(2), torch.zeros(2), "differs by inf"),
        (torch.ones(1, 2), torch.ones(2), "[1, 2], not torch.float32 [2]"),
        (torch.ones(2).double(), torch.ones(2), "torch.float64 [2], not"),
        ([1, 2], [1], "only one of them has y[1]"),
        ("cat", "dog", "y is 'cat', not 'dog'"),
        (1.0, torch.ones(()), "y is 1.0, not tensor(1.)"),
    ],
)
def test_other_answers(actual, expected, why):
    assert why in verdict(actual, expected)[1]


def test_equal_special_values_and_empty_tensors_agree():
    values = [torch.tensor([math.nan, math.inf, 0]), torch.empty(0, 4), math.nan]
    assert verdict(values, values) == (0, "")


def test_rounding_is_that_of_the_dtype_or_of_autocast():
    x = torch.ones(2)
    assert verdict(x.double() * 1.00001, x.double())[1]
    assert not verdict(x.bfloat16() * 1.01, x.bfloat16())[1]
    with torch.autocast("cpu", torch.bfloat16):
        assert not verdict(x * 1.01, x)[1]


def test_an_answer_does_not_change_with_the_tensor():
    x = torch.ones(2)
    answer = answer_of(x, "y")
    x += 1
    assert answer["y"].tolist() == [1, 1]


def test_a_model_may_differ_by_rounding_only():
    logits = torch.randn(1, 10)
    check(logits + 1e-5, logits, MODEL_TOLERANCE)
    for wrong in (logits * 1.01, logits[0], logits * math.nan):
        with pytest.raises(Mismatch):
            check(wrong, logits, MODEL_TOLERANCE)


def test_a_masks_value_does_not_hide_the_other_elements():
    least = torch.finfo().min
    assert "differs by 1 of" in verdict(torch.tensor([least, 2]), torch.tensor([least, 1]))[1]


def test_the_cosine_is_that_of_the_worst_part():
    rows = torch.eye(2, 16)
    assert cosine([3 * rows, rows[[0, 0]]], [rows, rows]) == pytest.approx(0.5)
