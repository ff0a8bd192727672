"""`--target command`. The quick tests' programs are shell scripts, whose faults are PLANTED."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.networks import Network, noise
from support.sshd import running_sshd
from support.tflite_cases import tflite_example

import opblame
from opblame.errors import TargetError, UsageError
from opblame.formats.onnx.graph import OnnxGraph

EXAMPLES = Path(__file__).parents[2] / "examples"
PLACES = "{model} {inputs} {outputs}"
ODD = 'it\'s a $(touch pwned) `touch pwned` "name"; &'


def script(folder, body, places=PLACES):
    (path := folder / f"{ODD}.sh").write_text(body)
    return f"sh {shlex.quote(str(path))} {places}"


def identity(dtype=np.float32):
    network = Network(**{ODD: (noise(2, 3) * 9).astype(dtype)})
    network.add("Identity", ODD)
    return network


def trial(start, line, network=None, **side):
    network = network or identity()
    target = start("command", settings={"run": line}, **side)
    return target.run(OnnxGraph.from_proto(network.model()), network.feeds)


def says(folder, *command):
    done = subprocess.run(command or ["sh", "repro.sh"], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("suffix", ["npy", "bin"])
@pytest.mark.parametrize("via", [None, "env"])
def test_either_kind_of_file_is_read_and_no_name_becomes_shell_syntax(start, tmp_path, monkeypatch, suffix, via):
    monkeypatch.chdir(tmp_path)
    line = script(tmp_path, f'[ "$ODD" = {shlex.quote(ODD)} ] && cp "$2/0.{suffix}" "$3/"')
    outcome = trial(start, line, via=via, env={"ODD": ODD})
    np.testing.assert_array_equal(outcome.tensors["t0"], identity().feeds[ODD], strict=True)
    assert not (tmp_path / "pwned").exists()


def test_inputs_are_numbered_in_the_models_order(start, tmp_path):
    network = Network(b=noise(3), a=noise(3, seed=1))
    network.add("Sub", "b", "a")
    graph, backwards = OnnxGraph.from_proto(network.model()), dict(reversed(network.feeds.items()))
    outcome = start("command", settings={"run": script(tmp_path, 'cp "$2/0.bin" "$3/"')}).run(graph, backwards)
    np.testing.assert_array_equal(outcome.tensors["t0"], network.feeds["b"])


def test_a_tflite_model_is_handed_over_as_it_is(start, tmp_path):
    graph, feeds, expected = tflite_example()
    size = sum(array.nbytes for array in expected.values())
    body = f'grep -q TFL3 "$1" && for n in 0 1; do head -c {size // len(expected)} /dev/zero >"$3/$n.bin"; done'
    outcome = start("command", settings={"run": script(tmp_path, body)}).run(graph, feeds)
    assert [each.shape for each in outcome.tensors.values()] == [each.shape for each in expected.values()]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("echo no such op >&2; exit 3", "refused", "exited with status 3: no such op"),
        ("kill -SEGV $$", "crashed", "SIGSEGV"),
        ("true", "refused", "output file is missing: neither 0.npy nor 0.bin"),
        ('echo short >"$3/0.bin"', "refused", "0.bin is misshapen: 6 bytes are no float32[2, 3]"),
        ('head -c 140 "$2/0.npy" >"$3/0.npy"', "refused", "0.npy is no whole .npy file"),
    ],
)
def test_each_way_of_failing_is_named(start, tmp_path, body, status, words):
    outcome = trial(start, script(tmp_path, body))
    assert outcome.status == status and words in outcome.message


def test_a_program_that_hangs_is_killed_and_its_folder_removed(start, tmp_path, monkeypatch):
    monkeypatch.setenv("OPBLAME_HANG_SECONDS", "1.5")
    (home := tmp_path / "home").mkdir()
    target = start("command", settings={"run": script(tmp_path, "exec sleep 600")}, env={"TMPDIR": str(home)})
    assert target.run(OnnxGraph.from_proto(identity().model()), identity().feeds).status == "hung"
    assert list(home.iterdir())
    target.close()
    assert not list(home.iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "needs a run command"),
        ({"run": "prog {model} {outputs}"}, "has no {inputs}"),
        ({"run": f"prog {PLACES} | tee log"}, "No shell reads"),
        ({"run": f"'prog {PLACES}"}, "cannot be split"),
        ({"run": f"no-such-program {PLACES}"}, "'no-such-program' cannot be run on this machine"),
        ({"rnu": "prog"}, "Did you mean run"),
        ({"run": f"true {PLACES}", "convert": "no-such-tool {model} {converted}"}, "'no-such-tool' cannot be run here"),
    ],
)
def test_a_mistyped_command_says_what_to_write(tmp_path, settings, words):
    with pytest.raises(UsageError, match=words.replace("{", r"\{")):
        opblame.diagnose(identity().save(tmp_path), target=opblame.Side(spec="command", settings=settings))


def test_a_prefix_that_gives_no_shell_is_named(start):
    with pytest.raises(TargetError, match="Check that `false sh` gives a shell"):
        start("command", via="false")


def test_the_converter_runs_once_for_one_content_and_its_result_is_the_model(start, tmp_path):
    convert = f'sh -c \'echo >>"$2"; echo made >"$1.vendor"\' - {{converted}} {tmp_path / "count"} {{model}}'
    run = script(tmp_path, 'grep -q made "$1.vendor" && cp "$2/0.bin" "$3/"')
    target = start("command", settings={"run": run, "convert": convert})
    outcomes = [target.run(OnnxGraph.from_proto(identity().model()), identity().feeds) for _ in range(3)]
    assert [each.status for each in outcomes] == ["ran"] * 3
    assert (tmp_path / "count").read_text() == "\n"


def test_a_converter_that_exits_with_0_and_writes_nothing_is_blamed(tmp_path):
    network = Network(x=noise(2, 3))
    network.add("Neg", network.add("Softsign", network.add("Abs", "x")))
    convert = script(tmp_path, 'grep -q Softsign "$1" && echo no Softsign || cp "$1" "$2"', "{model} {converted}")
    target = opblame.Side(spec="command", settings={"run": python_runner(tmp_path), "convert": convert})
    report = opblame.diagnose(network.save(tmp_path), target=target, out=tmp_path / "out", until="shrink")
    (finding,) = report.findings
    assert (report.verdict, finding.nodes, finding.cause) == ("refused", ("n1",), "conversion")
    assert says(tmp_path / "out" / finding.reproducer, sys.executable, "repro.py") == "REPRODUCED"


def python_runner(folder):
    (folder / "runner.py").write_text(
        "import sys, numpy, onnx.reference\n"
        "model = onnx.reference.ReferenceEvaluator(onnx.load(sys.argv[1], 'protobuf'))\n"
        "feeds = {name: numpy.load(f'{sys.argv[2]}/{n}.npy') for n, name in enumerate(model.input_names)}\n"
        "for n, y in enumerate(model.run(None, feeds)): numpy.save(f'{sys.argv[3]}/{n}.npy', y)"
    )
    return f"{sys.executable} {folder / 'runner.py'} {PLACES}"


@pytest.mark.parametrize(("dtype", "suffix"), [("float32", "npy"), ("float16", "bin"), ("int64", "bin")])
def test_the_shell_reproducer_judges_values(tmp_path, dtype, suffix):
    """The planted program copies where it should negate."""
    network = Network(x=(noise(2, 3) * 9).astype(dtype))
    network.add("Neg", "x")
    target = opblame.Side(spec="command", settings={"run": script(tmp_path, f'cp "$2/0.{suffix}" "$3/"')})
    options = {"inputs": network.feeds, "out": tmp_path / "out", "until": "shrink"}
    (finding,) = opblame.diagnose(network.save(tmp_path), target=target, **options).findings
    folder = tmp_path / "out" / finding.reproducer
    assert says(folder) == says(folder, sys.executable, "repro.py") == "REPRODUCED"
    (-np.load(folder / "inputs/0.npy")).tofile(tmp_path / "right.bin")
    script(tmp_path, f'cp {tmp_path / "right.bin"} "$3/0.bin"')
    assert says(folder) == "NOT REPRODUCED"


def assert_pad_and_pool_are_located_and_fixed(target, out):
    report = opblame.diagnose(EXAMPLES / "pad_avgpool.onnx", target=target, out=out)
    (finding,) = report.findings
    assert [op.type for op in finding.ops] == ["Pad", "AveragePool"]
    assert finding.cause == "optimizer" and finding.reproducer and report.fix.verified
    assert opblame.diagnose(out / report.fix.model, target="onnxruntime==1.20.1").verdict == "agrees"


@pytest.mark.slow
def test_a_real_fault_through_a_cpp_program_on_a_board_with_no_python(tmp_path):
    library = pinned.from_conda("onnxruntime-cpp=1.20.1=*cpu*")
    (programs := tmp_path / "bin").mkdir()
    flags = [f"-I{library}/include/onnxruntime/core/session", f"-L{library}/lib", f"-Wl,-rpath,{library}/lib"]
    source = EXAMPLES / "command" / "run_onnx.cpp"
    subprocess.run(["g++", "-std=c++17", source, *flags, "-lonnxruntime", "-o", programs / "run_onnx"], check=True)
    for name in ("sh", "cat", "mkdir", "rm", "uname", "dirname", "sleep", "od", "awk"):
        (programs / name).symlink_to(shutil.which(name))
    (tmp_path / "sshd").mkdir()
    with running_sshd(tmp_path / "sshd", path=programs) as sshd:
        with pytest.raises(TargetError, match="There is no Python"):
            opblame.diagnose(
                EXAMPLES / "pad_avgpool.onnx", target=opblame.Side(spec="onnxruntime", ssh=sshd.destination())
            )
        target = opblame.Side(spec="command", ssh=sshd.destination(), settings={"run": f"run_onnx {PLACES}"})
        assert_pad_and_pool_are_located_and_fixed(target, tmp_path / "out")
        assert sshd.logins() == 2


@pytest.mark.slow
def test_a_real_fault_in_onnxruntime_web_under_node(tmp_path):
    subprocess.run(["npm", "install", "--silent", "--prefix", tmp_path, "onnxruntime-web@1.20.1"], check=True)
    line = f"node --liftoff-only {EXAMPLES / 'command' / 'run_web.cjs'} {PLACES}"
    target = opblame.Side(
        spec="command", settings={"run": line}, env={"NODE_PATH": os.fspath(tmp_path / "node_modules")}
    )
    assert_pad_and_pool_are_located_and_fixed(target, tmp_path / "out")
