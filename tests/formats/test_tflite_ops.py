"""Every op's meaning against real interpreters, on seeded one-op models."""

import sys

import pytest
from support import environments as pinned
from support.tflite_cases import FAMILIES, draw, faults_in

from opblame.clock import Clock
from opblame.formats.tflite.ops.use import MEANINGS
from opblame.request import Side
from opblame.targets.connect import connect

SEEDS = range(3)
WITHOUT_XNNPACK = {"experimental_op_resolver_type": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
ONLY_IN_XNNPACK = {"Convolution2DTransposeBias"}
# TensorFlow 1.12 is wrong on these, or ignores an option that came later.
WRONG_IN_1_12 = {"ARG_MAX", "ARG_MIN", "FULLY_CONNECTED", "RESIZE_BILINEAR", "SLICE", "UNIDIRECTIONAL_SEQUENCE_RNN"}
WRONG_IN_1_12_QUANTISED = {"GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "MEAN", "SUM"}


@pytest.fixture(scope="module")
def litert():
    with connect(Side(spec="tflite", python=sys.executable), Clock(600)) as target:
        yield target


def test_every_meaning_has_cases():
    assert MEANINGS.keys() - FAMILIES.keys() == {"DENSIFY"}  # which the converted models have


@pytest.mark.parametrize("op", FAMILIES)
def test_litert_agrees_with_and_without_xnnpack(op, litert):
    wrong = {}
    for kind, seed in ((kind, seed) for kind in FAMILIES[op][1] for seed in SEEDS):
        graph, feeds = draw(op, kind, seed)
        for target in [litert] if op in ONLY_IN_XNNPACK else [litert, litert.changed(WITHOUT_XNNPACK)]:
            if faults := faults_in(graph, feeds, target.run(graph, feeds)):
                wrong[kind, seed] = faults
    assert not wrong


@pytest.mark.parametrize("kind", ["float32", "uint8", "int8", "int16", "hybrid"])
@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_a_gain_of_a_tenth_is_out_of_budget(op, kind, litert):
    graph, feeds = draw(op, kind, 0)
    outcome = litert.run(graph, feeds)
    ((name, y),) = outcome.tensors.items()
    outcome.tensors[name] = (y * 0.9).astype(y.dtype)
    assert faults_in(graph, feeds, outcome)


@pytest.mark.slow
def test_tensorflow_1_12_agrees_where_it_has_the_op():
    ran, wrong = 0, {}
    with connect(Side(spec="tflite", python=str(pinned.python_with(*pinned.TENSORFLOW_1_12))), Clock(600)) as old:
        for op, (_, kinds) in FAMILIES.items():
            for kind in {"float32", "uint8"}.intersection(kinds):
                if op in WRONG_IN_1_12 or (kind == "uint8" and op in WRONG_IN_1_12_QUANTISED):
                    continue
                graph, feeds = draw(op, kind, 0)
                if (outcome := old.run(graph, feeds)).status != "refused":
                    ran += 1
                    wrong |= {(op, kind): faults} if (faults := faults_in(graph, feeds, outcome)) else {}
    assert ran > 50 and not wrong
