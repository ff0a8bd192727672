"""ONNX's own evaluator, with PLANTED faults that its settings switch on.

wrong_from   Softmax is `excess` too large in rows of at least this length
worse_from   and ten times as much in rows of at least this length
refuse_from  Softmax refuses rows of at least this length
concat_at    Concat's last row is 5% too large in a result of just this length
stale_after  Tanh repeats its last result after this many calls
"""

import importlib

import numpy as np

from ....worker import adapter
from ....worker.adapter import Session

_NEVER = 10**9


class Runtime(adapter.Adapter):
    version = "1.0"

    def check(self, settings):
        return settings

    def load(self, model, settings, options):
        evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator
        kernel = importlib.import_module("onnx.reference.op_run").OpRun

        class Softmax(kernel):
            def _run(self, x, axis=-1):
                if x.shape[-1] >= settings.get("refuse_from", _NEVER):
                    raise ValueError("the row is too long")
                excess = settings.get("excess", 0.05) if x.shape[-1] >= settings.get("wrong_from", _NEVER) else 0
                excess *= 10 if x.shape[-1] >= settings.get("worse_from", _NEVER) else 1
                powers = np.exp(x - x.max(axis, keepdims=True))
                return (powers / powers.sum(axis, keepdims=True) * x.dtype.type(1 + excess),)

        class Concat(kernel):
            def _run(self, *parts, axis=0):
                joined = np.concatenate(parts, axis)
                if joined.ndim == 3 and joined.shape[1] == settings.get("concat_at"):
                    joined[:, -1] *= 1.05
                return (joined,)

        class Tanh(kernel):
            calls = 0

            def _run(self, x):
                self.calls += 1
                if self.calls <= settings.get("stale_after", _NEVER):
                    self.last = np.tanh(x)
                return (self.last,)

        with adapter.refusals():
            return Loaded(evaluator(model.path, new_ops=[Softmax, Concat, Tanh]), model.outputs)


class Loaded(Session):
    def __init__(self, evaluator, outputs):
        self.evaluator, self.outputs = evaluator, outputs

    def run(self, feeds):
        with adapter.refusals():
            return self.evaluator.run(self.outputs, feeds)
