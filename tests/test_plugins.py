"""Formats and runtimes as plug-ins. The faults here are PLANTED, in support/runtimes/toy."""

import subprocess
import sys

import pytest
from support.networks import Network, noise
from support.workers import plant_runtime

import opblame
from opblame.model.declarations import Part
from opblame.model.plugins import formats, runtimes

PARTS = [
    part
    for declared in (*formats().values(), *runtimes().values())
    for part in vars(declared).values()
    if isinstance(part, Part)
]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.path)
def test_every_declared_part_is_there(part):
    assert part.get() is not None


def says(folder, edit=("", "")):
    """What the reproducer prints where opblame cannot be imported."""
    script = folder / "repro.py"
    script.write_text(script.read_text().replace(*edit))
    program = "import runpy, sys; sys.modules['opblame'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", program, script], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def around(op):
    network = Network(x=noise(4, 8))
    network.add("Tanh", network.add(op, network.add("MatMul", "x", noise(8, 8, seed=1))))
    return network


def test_a_runtime_added_as_one_folder_gets_a_planted_fault_located_reproduced_and_fixed(monkeypatch, tmp_path):
    plant_runtime(monkeypatch)
    network, target = around("Softplus"), opblame.Side(spec="toy", settings={"verbose": 0})
    report = opblame.diagnose(network.save(tmp_path), target=target, inputs=network.feeds, out=tmp_path / "out")
    (finding,) = report.findings
    assert (report.verdict, finding.nodes, finding.cause) == ("differs", ("n1",), "kernel")
    assert report.fix.verified
    fixed = tmp_path / "out" / report.fix.model
    assert opblame.diagnose(fixed, target=target, inputs=network.feeds).verdict == "agrees"

    folder = tmp_path / "out" / finding.reproducer
    assert sum(path.stat().st_size for path in folder.iterdir()) < 20_000
    assert says(folder)[-1] == "REPRODUCED"
    assert says(folder, ("'verbose': 0", "'of_another_release': 0"))[-1] == "REPRODUCED"
    assert says(folder, ("_EXCESS = 0.05", "_EXCESS = 0"))[-2:] == ["The result is right.", "NOT REPRODUCED"]


def test_its_reproducer_makes_the_earlier_calls_that_a_planted_fault_needs(monkeypatch, tmp_path):
    plant_runtime(monkeypatch)
    samples = [{"x": noise(4, 8, seed=seed) + 1} for seed in range(2)]
    options = {"target": "toy", "inputs": samples, "out": tmp_path / "out", "until": "shrink", "runs": 1}
    (finding,) = opblame.diagnose(around("Sin").save(tmp_path), **options).findings
    assert (finding.nodes, finding.cause) == (("n1",), "state")
    folder = tmp_path / "out" / finding.reproducer
    assert says(folder)[-1] == "REPRODUCED"
    assert says(folder, ("range(EARLIER_CALLS)", "()"))[-2:] == ["The result is right.", "NOT REPRODUCED"]
