"""The real TensorRT-RTX parser beside the rules that stand for it."""

from contextlib import contextmanager

import numpy as np
from onnx import ModelProto, numpy_helper
from support.environments import TENSORRT_RTX, python_with

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.knowledge.platforms.blockers import blockers_of, subject_of
from opblame.request import Side
from opblame.runtimes.tensorrt.platforms.catalog import platform_named
from opblame.targets.connect import connect
from opblame.targets.failures import CallFailed

PLATFORM = "tensorrt-rtx-1.7"


def rtx(**settings):
    """With any GPU hidden, so that the results are the same on every machine."""
    python = str(python_with(*TENSORRT_RTX))
    return Side(spec="tensorrt", python=python, settings=settings, env={"CUDA_VISIBLE_DEVICES": "-1"})


@contextmanager
def real_parser():
    """A function from a model and its feeds to the complaint, which is empty if it has none. With `build`, the
    builder is asked too.
    """
    with connect(rtx(), Clock()) as target:

        def complaint(model, feeds, *, build):
            try:
                said = target.call("parse", {"model.onnx": [model.SerializeToString()]}, entry="model.onnx")
            except CallFailed as crash:
                return str(crash)
            if said or not build:
                return said
            outcome = target.run(*_fed(model, feeds))
            return "" if outcome.status == "built" or outcome.misfit else outcome.message

        yield complaint


def _fed(model, feeds):
    graph = OnnxGraph.from_proto(model)
    return graph, {each.name: feeds[each.name] for each in graph.inputs}


def rules_broken(model, feeds):
    graph, feeds = _fed(model, feeds)
    return sorted(
        {blocker.rule.id for blocker in blockers_of(subject_of(graph, feeds), platform_named(PLATFORM, "onnx"))}
    )


def with_constants(case):
    """A node test with its inputs but the first stored in the model. None if it has no others."""
    model = ModelProto()
    model.CopyFrom(case.model)
    stored = [each for each in model.graph.input[1:] if each.type.HasField("tensor_type")]
    for each in stored:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(case.feeds[each.name]), each.name))
        if model.ir_version >= 4:
            model.graph.input.remove(each)
    return model if stored else None
