"""The same jobs done with Polygraphy, by the commands that its documentation gives."""

import json

import numpy as np
import processes

PINS = ("polygraphy==0.53.6", "onnxruntime==1.20.1", "numpy==1.26.4", "onnx==1.24.0", "onnx-graphsurgeon==0.6.1")
# Polygraphy's runner has no switch for optimisation, so its golden values come from marking every tensor an output.
MARK_ALL = ("--onnx-outputs", "mark", "all")
# Found by trial: the default of 1e-5 accuses healthy nodes.
TOLERANCE = ("--atol", "1e-3", "--rtol", "1e-3")


class Polygraphy:
    def __init__(self, python, folder):
        self.command, self.folder = [python, python.with_name("polygraphy")], folder

    def _run(self, model, inputs, *options):
        loader = self.folder / "loader.py"
        loader.write_text(f"import numpy\ndef load_data():\n    yield dict(numpy.load({json.dumps(str(inputs))}))\n")
        return [*self.command, "run", model, "--onnxrt", "--data-loader-script", loader, *options]

    def save_all(self, model, inputs):
        return self._run(model, inputs, *MARK_ALL, "--save-outputs", "all.json")

    def compare_all(self, model, inputs):
        return self._run(model, inputs, *MARK_ALL, "--load-outputs", "all.json")

    def locate(self, model, inputs):
        """Seconds for the four commands, and the nodes of the model that they leave."""
        import onnx

        shapes = [f"{name}:[{','.join(map(str, x.shape))}]" for name, x in np.load(inputs).items()]
        fixed = ["--override-input-shapes", *shapes, "--fold-constants"]
        check = [*self.command, "run", "polygraphy_debug.onnx", "--onnxrt", "--load-inputs", "layerwise.json"]
        check += ["--load-outputs", "golden.json", *TOLERANCE]
        reduce = ["debug", "reduce", "folded.onnx", "-o", "reduced.onnx", "--mode=bisect"]
        steps = [
            [*self.command, "surgeon", "sanitize", model, "-o", "folded.onnx", *fixed],
            self._run("folded.onnx", inputs, *MARK_ALL, "--save-inputs", "in.json", "--save-outputs", "golden.json"),
            [*self.command, "data", "merge", "in.json", "golden.json", "-o", "layerwise.json"],
            [*self.command, *reduce, "--load-inputs", "layerwise.json", "--check", *check],
        ]
        seconds = sum(processes.seconds(step, self.folder, repeats=1) for step in steps)
        return seconds, [node.name for node in onnx.load(self.folder / "reduced.onnx").graph.node]
