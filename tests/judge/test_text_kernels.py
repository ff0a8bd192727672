"""The ops of text pipelines, against ONNX Runtime and against planted results."""

import numpy as np
import pytest
from support.judging import judge
from support.op_cases import Dice
from support.op_families.text import normalize_strings

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.targets.connect import connect


def dice(seed=0):
    return Dice("text", seed, 21, plain=True)


def accepts(case, y):
    verdict = judge(case.model, case.feeds, {"y0": y})
    assert not verdict.unjudged
    return verdict.budgets <= 1


def test_onnxruntime_normalises_strings_rightly_and_a_planted_word_is_caught():
    with connect(Side(spec="onnxruntime"), Clock()) as target:
        for case in (normalize_strings(dice(seed)) for seed in range(40)):
            words = target.run(OnnxGraph.from_proto(case.model), case.feeds).tensors["y0"].astype(object)
            assert accepts(case, words), case.summary
            words.flat[-1] += "s"
            assert not accepts(case, words), case.summary


@pytest.mark.parametrize(
    ("word", "is_right"), [("STRAßE É", True), ("STRASSE É", True), ("STRAßE é", True), ("STRAßE E", False)]
)
def test_case_outside_ascii_is_left_to_the_locale(word, is_right):
    case = dice().node("StringNormalizer", np.array(["straße é"], object), case_change_action="UPPER")
    assert accepts(case, np.array([word], object)) == is_right


def test_a_stop_word_is_a_whole_element():
    case = dice().node("StringNormalizer", np.array(["the cat", "The"], object), stopwords=["the"])
    assert accepts(case, np.array(["the cat"], object))
    assert not accepts(case, np.array(["cat"], object))


def test_the_max_norm_is_the_largest_value_and_not_the_largest_size():
    case = dice().node("Normalizer", np.float32([[1, -5, 2]]), domain="ai.onnx.ml", norm="MAX")
    assert accepts(case, np.float32([[0.5, -2.5, 1]]))
    assert not accepts(case, np.float32([[0.2, -1, 0.4]]))


def test_weights_may_be_ordered_as_the_pool_or_as_the_output():
    pool = {"pool_int64s": [5, 6], "ngram_counts": [0], "ngram_indexes": [1, 0], "weights": [2.0, 10.0]}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    case = dice().node("TfIdfVectorizer", np.int64([5, 5, 5, 6]), mode="TFIDF", **pool, **lengths)
    assert accepts(case, np.float32([10, 6]))
    assert accepts(case, np.float32([2, 30]))
    assert not accepts(case, np.float32([6, 10]))
