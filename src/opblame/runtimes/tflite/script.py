"""How a reproducer drives TFLite."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from opblame.formats.tflite.building import Builder
from opblame.formats.tflite.graph import TfliteGraph
from opblame.judge.calculator import Float64Calculator
from opblame.model.trial import Piece
from opblame.model.values import NotReplayable
from opblame.reproducer.loader import Loader, save_package
from opblame.targets.target import Target

_CODE = """
def start():
    global Interpreter
    from importlib import import_module

    for name in ("ai_edge_litert", "tflite_runtime"):
        try:
            Interpreter = import_module(name + ".interpreter").Interpreter
            return getattr(import_module(name), "__version__", "unknown")
        except ImportError:
            pass
    import tensorflow as tf

    lite = tf.lite if hasattr(tf, "lite") else import_module("tensorflow.contrib.lite.python.interpreter")
    Interpreter = lite.Interpreter
    return tf.__version__


def load():
    module, known = sys.modules[Interpreter.__module__], Interpreter.__init__.__code__.co_varnames
    keywords = {key: value for key, value in SETTINGS.items() if key in known}
    for key, value in list(keywords.items()):
        if key == "experimental_op_resolver_type":
            keywords[key] = module.OpResolverType[value]
        elif key == "experimental_delegates":
            keywords[key] = [module.load_delegate(each["library"], each["options"]) for each in value]
    interpreter = Interpreter(model_path=MODEL, **keywords)
    interpreter.allocate_tensors()

    def run(inputs):
        if STATEFUL:
            interpreter.reset_all_variables()
        for index, array in zip(INPUTS, inputs):
            interpreter.set_tensor(index, array.copy(order="C"))
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in OUTPUTS]

    return run
"""


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    package = save_package(_with_true_shapes(piece), folder)
    indices = {name: index for name, index, _ in package.arguments["inputs"]}
    return Loader(
        _CODE,
        {
            "MODEL": package.entry,
            "INPUTS": [indices[name] for name in piece.feeds],
            "OUTPUTS": package.arguments["outputs"],
            "STATEFUL": package.arguments["stateful"],
        },
    )


def _with_true_shapes(piece: Piece) -> TfliteGraph:
    """Shrinking leaves the old shapes on computed tensors, which would mislead whoever opens the file."""
    graph = piece.graph
    assert isinstance(graph, TfliteGraph)
    tensors = {**graph.tensors, **{name: graph.tensors[name].resized(x.shape) for name, x in piece.feeds.items()}}
    builder = Builder(Float64Calculator(bounded=False), tensors, example=lambda tensor: tensor.array)
    builder.feeds.update(piece.feeds)
    try:
        for operator in graph.main.operators if len(graph.document.subgraphs) == 1 else ():
            builder.append(operator)
    except NotReplayable:
        builder.tensors = tensors
    return TfliteGraph(graph.document.with_main(replace(graph.main, tensors=builder.tensors)))
