"""ONNX's own evaluator, with two PLANTED faults: Softplus is 5% too large, and Sin keeps its first input."""

import importlib

import numpy as np

from ....worker import adapter
from ....worker.adapter import Session

_EXCESS = 0.05


class Runtime(adapter.Adapter):
    version = "1.0"

    def check(self, settings):
        for key in settings:
            if key != "verbose":
                raise adapter.unknown("The toy has no setting", key, ["verbose"])
        return settings

    def load(self, model, settings, options):
        evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator
        kernel = importlib.import_module("onnx.reference.op_run").OpRun

        class Softplus(kernel):
            def _run(self, x):
                return (np.logaddexp(x, 0) * x.dtype.type(1 + _EXCESS),)

        class Sin(kernel):
            first = None

            def _run(self, x):
                self.first = x if self.first is None else self.first
                return (np.sin(self.first),)

        with adapter.refusals():
            return Loaded(evaluator(model.path, new_ops=[Softplus, Sin], **settings), model.outputs)


class Loaded(Session):
    def __init__(self, evaluator, outputs):
        self.evaluator, self.outputs = evaluator, outputs

    def run(self, feeds):
        with adapter.refusals():
            return self.evaluator.run(self.outputs, feeds)
