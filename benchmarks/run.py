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
from support import deployed, trained
from support.environments import ONNXRUNTIME_1_32, OPENVINO_2026, python_with
from support.sshd import running_sshd

OPBLAME = Path(sys.executable).with_name("opblame")
PLAIN = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for path in sys.argv[2:]:
    session.run(None, dict(numpy.load(path)))
"""
PARTS = ("healthy", "reduced", "deployed", "fusion", "samples", "batch", "tensor", "small", "nodes", "large")
PARTS += ("exposing", "slow_link", "recording", "selftest")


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

    def diagnose(self, model, inputs=None, *options, on=()):
        given = ["--inputs", inputs] if inputs else []
        target = ["--target", *(on or ["onnxruntime", "--python", self.python])]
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

    def saved(self, feeds):
        np.savez(path := self.folder / "inputs.npz", **feeds)
        return path

    def cleared(self, work, model, inputs, goal, most_bytes=None, on=()):
        """Against that model's own plain process, which is timed before and after, as machines drift."""
        plain = [self.python, "-c", PLAIN, model, inputs]
        commands = (plain, self.diagnose(model, inputs, on=on), plain)
        before, ours, after = (self.seconds(command, repeats=5) for command in commands)
        ratio, back = 2 * ours / (before + after), self.report["cost"]["bytes_received"] / 1e6
        goals = f"{goal} x, {most_bytes} MB" if most_bytes else f"{goal} x"
        met = ratio <= goal and back <= (most_bytes or back)
        row(work, f"{ratio:.1f} x plain, {back:.1f} MB back, {self.report['cost']['target_runs']} runs", goals, met)

    def reduced(self):
        picture = self.photographs(1)
        self.cleared("ResNet-50 in float16", trained.in_float16(self.resnet), picture, 5, 10)
        self.cleared("ResNet-50 in uint8", trained.in_uint8(self.resnet, trained.photographs(4)), picture, 8, 10)
        self.cleared("MiniLM in float16", trained.in_float16(trained.minilm()), self.saved(trained.sentences()), 6, 10)

    def deployed(self):
        detector, page = deployed.text_detector()
        openvino = ["openvino", "--python", python_with(*OPENVINO_2026), "--set", "INFERENCE_PRECISION_HINT=f32"]
        self.cleared("PP-OCR's detector on OpenVINO", detector, self.saved(page), 15, on=openvino)
        self.cleared("ConvNeXt-tiny in float16", trained.in_float16(trained.convnext_tiny()), self.photographs(1), 15)
        yolo, (picture,) = deployed.yolov8n(1)
        self.cleared("YOLOv8n in float16", trained.in_float16(yolo), self.saved(picture), 15)

    def samples(self):
        model, feeds = deployed.decoder("fp32")
        (folder := self.folder / "prompts").mkdir()
        for seed in range(80):
            ids = np.random.default_rng(seed).integers(100, 20_000, (1, 6 + seed % 14))
            np.savez(folder / f"{seed}.npz", **feeds | {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        python = python_with(*ONNXRUNTIME_1_32)
        plain = self.seconds([python, "-c", PLAIN, model, *folder.iterdir()], repeats=2)
        ours = self.seconds(self.diagnose(model, folder, on=["onnxruntime", "--python", python]), repeats=2)
        row("80 prompts for two layers of SmolLM2", f"{ours / plain:.1f} x running them")

    def tensor(self):
        for work, ops, status, goal in models.ON_ONE_TENSOR:
            model, feeds = models.on_one_tensor(self.folder, ops)
            peak = processes.memory(self.diagnose(model, self.saved(feeds)), self.folder, statuses=(status,)).own
            ratio = peak * MIB / feeds["x"].nbytes
            row(f"{work} on 256 MiB, the host's memory", f"{ratio:.1f} x the tensor", str(goal), ratio <= goal)

    def healthy(self):
        self.cleared("ResNet-50 in float32", self.resnet, self.photographs(1), 3, 0.3)
        cost = self.report["cost"]
        sent = cost["bytes_sent"] / self.resnet.stat().st_size
        row("Bytes out", f"{sent:.2f} x the model", "each weight once", sent < 1.1)

    def exposing(self):
        inputs, plain = self.photographs(1), self.plain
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
        row("Faster than Polygraphy by", f"{theirs / ours:.1f} x", "20", theirs / ours >= 20)

    def batch(self):
        inputs = self.photographs(8)
        plain = processes.memory([self.python, "-c", PLAIN, self.resnet, inputs], self.folder)
        ours = processes.memory(self.diagnose(self.resnet, inputs), self.folder)
        row("Batch 8, all processes", f"{ours.total:,.0f} MiB", "700 MiB", ours.total <= 700)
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
