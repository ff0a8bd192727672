"""How TensorFlow loads a graph: for the adapter, for reproducers, and as the lines of a fix."""

from __future__ import absolute_import, division

import importlib
import os
import re

from ....worker.adapter import BadUsage, Unavailable, executed
from ....worker.hints import Any  # noqa: F401
from .marking import Marker
from .session import Loaded, refusals

OF_THE_SESSION = ("allow_soft_placement", "inter_op_parallelism_threads", "intra_op_parallelism_threads")
_OF_THE_OLD_OPTIMIZER = re.compile(r"do_|opt_level$|max_folded_constant|(cpu_)?global_jit")


def config_lines(settings):
    # type: (dict[str, Any]) -> Any
    yield "config = tf.ConfigProto()  # under tf.compat.v1 in TensorFlow 2"
    yield "rewriter = config.graph_options.rewrite_options"
    for key, value in settings.items():
        owner = "config" if key in OF_THE_SESSION else "rewriter"
        owner = "config.graph_options.optimizer_options" if _OF_THE_OLD_OPTIMIZER.match(key) else owner
        if isinstance(value, list):
            yield "%s.%s.extend(%r)" % (owner, key, value)
        elif re.match(r"'[A-Z]\w*'$", repr(value)) and not key.endswith("name_scope"):  # an enum
            yield "%s.%s = %s.%s" % (owner, key, owner, value)
        else:
            yield "%s.%s = %r" % (owner, key, value)


def lines(settings):
    # type: (dict[str, Any]) -> list[str]
    return list(config_lines(settings)) + ["session = tf.Session(config=config)"]


class Loading(object):
    def __init__(self, device):
        # type: (str) -> None
        self.device, self.on_gpu, self.ordinal = device, device.startswith("gpu"), device.partition(":")[2]
        if not self.on_gpu:  # It would otherwise take the GPU's memory, and place ops there unasked.
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        self.tf = importlib.import_module("tensorflow")  # type: Any
        self.v1 = getattr(getattr(self.tf, "compat", None), "v1", self.tf)  # type: Any
        self.version = self.tf.__version__
        self.gpu = self._gpu() if self.on_gpu else ""

    def takes(self, key, value):
        # type: (str, Any) -> bool
        try:
            self._config({key: value})
        except AttributeError:
            return False
        return True

    def _config(self, settings):
        # type: (dict[str, Any]) -> Any
        config = executed(config_lines(dict({"allow_soft_placement": True}, **settings)), tf=self.v1)["config"]
        config.gpu_options.allow_growth = True
        if self.ordinal:
            config.gpu_options.visible_device_list = self.ordinal
        return config

    def _gpu(self):
        # type: () -> str
        """TensorFlow's description of it. Without one, it would run everything on the CPU and say nothing."""
        devices = importlib.import_module("tensorflow.python.client.device_lib")
        try:
            listed = devices.list_local_devices(self._config({}))
        except TypeError:  # Early releases take no configuration.
            listed = devices.list_local_devices()
        for device in listed:
            if device.device_type == "GPU":
                return str(device.physical_device_desc)
        reason = "finds no GPU here" if self.tf.test.is_built_with_cuda() else "was built without GPU support"
        raise Unavailable(
            "TensorFlow %s %s. Use a build and driver that match the GPU, or choose tensorflow:cpu."
            % (self.version, reason)
        )

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        config, graph, definition = self._config(settings), self.v1.Graph(), self.v1.GraphDef()
        with open(model.path, "rb") as file:
            data = file.read()
        with refusals(), graph.as_default():
            definition.ParseFromString(data)
            self.v1.import_graph_def(definition, name="")
        fetches = [_output(graph, name) for name in model.outputs]
        with refusals(), graph.as_default():
            for index, name in enumerate(model.outputs):
                if name in model.arguments.get("shielded", ()):
                    # Twice, as Grappler also leaves alone a graph of fewer than four nodes.
                    fetches[index] = self.v1.identity(self.v1.identity(fetches[index]))
            inputs = {node.name for node in definition.node}.intersection(model.feeds)
            placeholders = {name: _output(graph, name) for name in inputs}
            loaded = Loaded(self.v1.Session(graph=graph, config=config), placeholders, fetches)
        if self.on_gpu and options.get("marker") is not None:
            loaded.marker = Marker(self.v1, config, options["marker"], options.get("outputs", []))
        return loaded


def _output(graph, name):
    # type: (Any, str) -> Any
    node, _, port = name.partition(":")
    outputs = graph.get_operation_by_name(node).outputs
    if int(port or 0) >= len(outputs):
        raise BadUsage("There is no tensor %s: that node has %d outputs. Check --outputs." % (name, len(outputs)))
    return outputs[int(port or 0)]
