"""opblame beside Polygraphy and a plain ONNX Runtime process, as ratios in one run. Use an idle machine.

usage: python benchmarks/run.py [PART...]
"""

import json
import shlex
import sys
import tempfile
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

import models
import numpy as np
import peer
import processes
from processes import MIB
from support import trained
from support.environments import python_with
from support.sshd import running_sshd

OPBLAME = Path(sys.executable).with_name("opblame")
PLAIN = (
    "import sys, numpy, onnxruntime; onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"
)
PARTS = ("healthy", "fusion", "batch", "small", "nodes", "large", "slow_link", "recording", "selftest")


def row(work, figure, goal="", met=None):
    verdict = {True: "met", False: "MISSED", None: ""}[met]
    print(f"| {work} | {figure} | {goal} | {verdict} |", flush=True)


class Benchmark:
    """Both tools and the plain process use one environment, with ONNX Runtime 1.20.1."""

    def __init__(self, folder):
        self.folder, self.python = folder, python_with("3.11", *peer.PINS)
        self.polygraphy = peer.Polygraphy(self.python, folder)
        self.resnet = trained.resnet50()

    def photographs(self, count):
        np.savez(path := self.folder / f"photographs{count}.npz", **trained.photographs(count))
        return path

    def diagnose(self, model, inputs=None, *options):
        given = ["--inputs", inputs] if inputs else []
        target = ["--target", "onnxruntime", "--python", self.python]
        return [OPBLAME, "diagnose", model, *given, *target, "--until", "locate", "--out", "out", *options]

    def seconds(self, command, **options):
        return processes.seconds(command, self.folder, **options)

    @property
    def report(self):
        return json.loads((self.folder / "out" / "report.json").read_text())

    @cached_property
    def plain(self):
        seconds = self.seconds([self.python, "-c", PLAIN, self.resnet, self.photographs(1)], repeats=5)
        row("The plain process: load ResNet-50 and run it once", f"{seconds:.2f} s")
        return seconds

    def healthy(self):
        inputs, plain = self.photographs(1), self.plain
        ratio = self.seconds(self.diagnose(self.resnet, inputs)) / plain
        row("Healthy ResNet-50", f"{ratio:.1f} x plain", "6", ratio <= 6)
        cost = self.report["cost"]
        row("Bytes back", f"{cost['bytes_received'] / 1e6:.2f} MB", "2 MB", cost["bytes_received"] <= 2e6)
        sent = cost["bytes_sent"] / self.resnet.stat().st_size
        row("Bytes out", f"{sent:.2f} x the model", "each weight once", sent < 1.1)
        saving = self.seconds(self.polygraphy.save_all(self.resnet, inputs), repeats=2)
        comparing = self.seconds(self.polygraphy.compare_all(self.resnet, inputs), repeats=2)
        row(
            "Polygraphy saving all tensors, then comparing them",
            f"{saving / plain:.1f} and {comparing / plain:.1f} x plain",
        )

    def fusion(self):
        model, inputs, plain = trained.resnet50(pad_and_pool=True), self.photographs(1), self.plain
        ours = self.seconds(self.diagnose(model, inputs), statuses=(1,))
        row(
            "Locating a Pad and AveragePool in it", f"{ours / plain:.1f} x plain, {self.report['findings'][0]['nodes']}"
        )
        theirs, nodes = self.polygraphy.locate(model, inputs)
        row("Polygraphy's recipe for that", f"{theirs / plain:.1f} x plain, {nodes}")
        row("Faster than Polygraphy by", f"{theirs / ours:.1f} x", "6", theirs / ours >= 6)

    def batch(self):
        inputs = self.photographs(8)
        plain = processes.memory([self.python, "-c", PLAIN, self.resnet, inputs], self.folder)
        ours = processes.memory(self.diagnose(self.resnet, inputs), self.folder)
        row("Batch 8, all processes", f"{ours.total:,.0f} MiB", "1,400 MiB", ours.total <= 1400)
        above = ours.children - plain.total
        row("Batch 8, the worker above a plain run", f"{above:,.0f} MiB", "300 MiB", above <= 300)
        row(
            "Batch 8, Polygraphy",
            f"{processes.memory(self.polygraphy.save_all(self.resnet, inputs), self.folder).total:,.0f} MiB",
        )
        one, ten = (self.seconds(self.diagnose(self.resnet, self.photographs(n)), repeats=2) for n in (1, 10))
        row("Ten times the batch", f"{ten / one:.1f} x the time", "10", ten / one <= 10)
        peak = processes.memory(self.diagnose(self.resnet, self.photographs(10)), self.folder)
        row("Batch 10, all processes", f"{peak.total:,.0f} MiB")

    def small(self):
        case = ROOT / "tests" / "cases" / "qdq-gemm-alpha"
        ratio = (
            self.seconds(self.diagnose(case / "model.onnx", case / "inputs.npz"), statuses=(1,), repeats=5) / self.plain
        )
        row("A 27-node model with a fusion fault", f"{ratio:.2f} x plain", "2.5", ratio < 2.5)
        ratio = self.seconds([OPBLAME, "--help"], repeats=9) / self.plain
        row("`--help`", f"{ratio:.2f} x plain", "0.2", ratio < 0.2)

    def nodes(self):
        few, many = (self.seconds(self.diagnose(models.chain(self.folder, n)), repeats=2) for n in (1000, 10_000))
        row("10,000 nodes against 1,000", f"{many / few:.1f} x the time", "10", many / few <= 10)

    def large(self):
        model, size = models.over_two_gigabytes(self.folder)
        ratio = processes.memory(self.diagnose(model), self.folder).own * MIB / size
        row(f"A {size / 1e9:.1f} GB model, the host's memory", f"{ratio:.2f} x its size", "1.5", ratio <= 1.5)

    def slow_link(self):
        (self.folder / "sshd").mkdir()
        with running_sshd(self.folder / "sshd") as sshd:
            proxy = shlex.join([sys.executable, str(ROOT / "benchmarks" / "throttle.py"), str(sshd.port), "20", "30"])
            remote = [f"--ssh={sshd.destination('-o', f'ProxyCommand={proxy}')}"]
            remote += ["--env", f"OPBLAME_WEIGHT_CACHE={self.folder / 'cache'}"]
            first, again = (
                self.seconds(self.diagnose(self.resnet, self.photographs(1), *remote), repeats=1) for _ in "12"
            )
        copying = self.resnet.stat().st_size * 8 / 20e6
        row(
            "Healthy ResNet-50 over ssh at 20 Mbit/s and 30 ms",
            f"{first:.0f} s, of which the weights take {copying:.0f} s",
        )
        row("Again, with the weights cached there", f"{again:.1f} s")

    def recording(self):
        import recording

        added = recording.measure() - 1
        row("Recording 1,000 inferences of ResNet-50", f"{added:+.1%}", "5%", added < 0.05)

    def selftest(self):
        import sweeping

        rate = sweeping.measure()
        row("`selftest` on ONNX Runtime's CPU", f"{rate:.0f} draws a second", "20", rate >= 20)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"No part is called {', '.join(unknown)}. The parts are {', '.join(PARTS)}.")
    print("| Work | Figure | Goal | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch))
        for part in sys.argv[1:] or PARTS:
            getattr(benchmark, part)()
