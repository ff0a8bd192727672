"""What looking at every tensor of ResNet-50 at batch 8 costs on a GPU. Needs torch with CUDA, and torchvision.

python benchmarks/torch_capture.py
"""

from pathlib import Path

import numpy as np

from opblame.clock import Clock
from opblame.model.load import load_model
from opblame.request import Side
from opblame.targets.connect import connect

MODEL = Path(__file__).absolute().parents[1] / "tests" / "models" / "torch_large.py"


def main():
    feeds = {"x": np.random.default_rng(0).standard_normal((8, 3, 224, 224), np.float32)}
    with connect(Side(spec="torch:cuda"), Clock(600)) as target:
        graph = load_model(f"{MODEL}:resnet50", (), target).graph_for(feeds)
        tensors = [name for node in graph.nodes for name in node.outputs]
        exposed = graph.cut(graph.nodes, feeds, tensors, {})
        print(f"{target.label}, {target.fingerprint['gpu']}: {len(tensors)} tensors, the fastest of 4 runs")
        for label, trial, sketch in (("plain", graph, ()), ("sketched", exposed, tensors), ("copied", exposed, ())):
            print(f"{label:10}{target.run(trial, feeds, runs=4, sketch=sketch).seconds * 1000:8.1f} ms", flush=True)


if __name__ == "__main__":
    main()
