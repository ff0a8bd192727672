"""Faults drawn at random places in a model, for the runtime in `planting/` to have. They stand in for real bugs."""

import json
from pathlib import Path

import numpy as np
import onnx
from support.planting import planted_sessions

import opblame

KINDS = ("kernel", "fusion", "far apart", "earlier call")
_FAR = 14
_SITES = ("Conv", "MatMul", "Gemm")


def target_with(plant, **settings):
    env = {"PYTHONPATH": str(Path(planted_sessions.__file__).parent), "PLANT": json.dumps(plant)}
    return opblame.Side(spec="onnxruntime", env=env, settings=settings)


def plain_run(model, samples, plant=None, **settings):
    """Each sample's first output, from one session and with no opblame."""
    options = planted_sessions.onnxruntime.SessionOptions()
    options.log_severity_level = 3
    for key, value in settings.items():
        if "." in key:
            options.add_session_config_entry(key, str(value))
        elif key != "disabled_optimizers":
            setattr(options, key, getattr(getattr(options, key), "__members__", {}).get(value, value))
    make = planted_sessions.session_type(plant) if plant else planted_sessions.onnxruntime.InferenceSession
    session = make(str(model), options, disabled_optimizers=set(settings.get("disabled_optimizers", ())))
    return [session.run(None, feeds)[0].astype(np.float64) for feeds in samples]


def moved(results, others):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, others, strict=True))


def draw_plant(model, kind, dtype, generator, far=_FAR):
    """At a convolution or matrix product. Its strength is still to be set."""
    nodes = onnx.load(model).graph.node
    sites = [node for node in nodes if node.op_type in _SITES]
    place = int(generator.integers(len(sites) - far if kind == "far apart" else len(sites) - 1))
    node = sites[place]
    plant = {"node": node.name, "dtype": dtype, "distortion": str(generator.choice(list(planted_sessions.DISTORTIONS)))}
    if kind == "fusion":
        reader = next(other for other in nodes if node.output[0] in other.input and other.op_type != "Shape")
        return plant | {"hidden": [node.name], "company": [reader.name]}
    if kind == "far apart":
        return plant | {"hidden": [node.name], "company": [sites[place + far].name]}
    return plant | {"after": "shape"} if kind == "earlier call" else plant


def just_strong_enough(plant, model, samples, least):
    """The plant at a strength that just moves the outputs by `least`, and how far. None if no strength does."""
    healthy = plain_run(model, samples)
    strength = 0.02
    while strength < 8:
        error = moved(plain_run(model, samples, plant | {"strength": strength}), healthy)
        if error >= least:
            return plant | {"strength": strength}, float(error)
        strength *= float(np.clip(1.1 * least / max(error, 1e-6), 1.2, 3))
    return None
