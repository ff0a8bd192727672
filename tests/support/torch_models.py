"""Diagnoses of the models in tests/models that share one worker, as importing torch is most of their time."""

import contextlib
from pathlib import Path
from unittest import mock

import numpy as np

import opblame
from opblame.clock import Clock
from opblame.model.load import load_model
from opblame.request import Side
from opblame.targets.connect import connect

MODELS = Path(__file__).parents[1] / "models"
FEEDS = {"x": np.random.default_rng(0).standard_normal((2, 4, 9, 10), np.float32)}


def start(python, device="cpu"):
    return connect(Side(spec=f"torch:{device}", python=str(python)), Clock(900))


def diagnose_on(target, model, inputs=FEEDS, until="locate", **options):
    with mock.patch("opblame.verbs.diagnose.connect", lambda *_: contextlib.nullcontext(target)):
        return opblame.diagnose(str(MODELS / model), inputs=inputs, target="torch", until=until, **options)


def graph_on(target, model, feeds=FEEDS):
    return load_model(str(MODELS / model), (), target).graph_for(feeds)


def torch_example(target):
    """A graph, its feeds and its outputs. Unlike a file's, it takes a worker to make."""
    graph = graph_on(target, "torch_healthy.py:scaling")
    return graph, FEEDS, {graph.outputs[0]: np.maximum(2 * FEEDS["x"], 0)}
