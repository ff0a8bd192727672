"""`opblame record` around a real ONNX Runtime application."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import environments as pinned
from support.recordings import APPS, MODEL, RECORD, compared, record, run
from support.sshd import running_sshd
from support.workers import eventually

import opblame
from opblame.cli.main import main
from opblame.samples.recording import read_recording
from opblame.targets import payload

APP = APPS / "onnx_app.py"
PLACES = pytest.mark.parametrize("flags", [(), ("--via", "env")], ids=["local", "via"])
ECHO = (
    "import sys; data = sys.stdin.buffer.read(); sys.stdout.buffer.write(data[::-1]); "
    "print(sys.argv[1:], sys.path, file=sys.stderr); sys.exit(7)"
)


def assert_has_the_calls(out, inputs):
    (model,) = read_recording(Path(out)).models
    assert np.array_equal([call.inputs[0].array[0] for call in model.calls[-3:]], np.load(inputs))
    assert all(call.outputs[0].name == "scores" for call in model.calls)
    assert model.file.read_bytes() == MODEL.read_bytes()
    return model


def test_a_recording_can_be_diagnosed(inputs):
    command = sys.executable, APP, MODEL, inputs, "warm"
    done, plain = record("out", *command), run(*command)
    assert (done.returncode, done.stdout, done.stderr) == (0, plain.stdout, plain.stderr)
    model = assert_has_the_calls("out", inputs)
    assert len(model.calls) == 4, "five warm-ups count once"
    assert model.libraries["numpy"] == np.__version__ and model.device == "cpu"
    assert json.loads(Path("out/report.json").read_text())["details"] == {"exit": 0, "calls": 4}
    assert opblame.diagnose("out", target="onnxruntime", until="locate").verdict == "agrees"
    assert opblame.diagnose(MODEL, inputs="out", target="onnxruntime", until="locate").verdict == "agrees"


@PLACES
def test_streams_arguments_and_status_pass_through(flags):
    command, data = (sys.executable, "-c", ECHO, "--out", "a b", "$HOME'", "--", "\u00e9"), os.urandom(200_000)
    done, plain = record("out", *command, flags=flags, input=data), run(*command, input=data)
    assert (done.returncode, done.stdout) == (7, data[::-1])
    assert done.stderr.startswith(plain.stderr) and b"No inference was recorded" in done.stderr


@pytest.mark.parametrize("launcher", ["module", "console script", "shell"])
def test_every_way_to_launch(launcher, inputs):
    Path("app").write_text(f"#!{sys.executable}\n{APP.read_text()}")
    Path("app").chmod(0o755)
    command, how = {
        "module": ([sys.executable, "-m", "onnx_app"], "bytes"),
        "console script": (["./app"], "binding"),
        "shell": (["sh", "-c", 'cd / && "$@"', "sh", sys.executable, APP], "values"),
    }[launcher]
    assert record("out", *command, MODEL, inputs, how, flags=["--env", f"PYTHONPATH={APPS}"]).returncode == 0
    assert_has_the_calls("out", inputs)


@PLACES
def test_a_crash_keeps_the_recording(flags, inputs):
    assert record("out", sys.executable, APP, MODEL, inputs, "crash", flags=flags).returncode == -signal.SIGKILL
    assert_has_the_calls("out", inputs)


@PLACES
def test_an_interrupt_reaches_the_application(flags, inputs):
    command = [*RECORD, "--out", "out", *flags, "--", sys.executable, APP, MODEL, inputs, "forever"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"waiting\n" in process.stdout
        assert eventually(Path("out/model-1/call-3-output-0.npy").exists), "files arrive while it runs"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 42
    assert_has_the_calls("out", inputs)


def test_a_failing_recorder_does_not_break_the_application(inputs):
    done = record("out", sys.executable, APP, MODEL, inputs, "sabotage")
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 3
    assert "InferenceSession.run failed (TypeError" in read_recording(Path("out")).notes[0]


def test_forked_processes_and_external_weights(inputs):
    onnx.save(onnx.load(MODEL), "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for _ in range(2):
        assert record("out", sys.executable, APP, "split.onnx", inputs, "fork").returncode == 0
    assert sorted(path.name for path in Path("out").glob("model-*")) == ["model-1", "model-2"]
    models = read_recording(Path("out")).models
    assert [len(model.calls) for model in models] == [3, 3]
    assert all((model.origin / "w.bin").read_bytes() == Path("w.bin").read_bytes() for model in models)


def test_the_users_own_sitecustomize_still_runs():
    Path("sitecustomize.py").write_text("mark = 'own'")
    program = "import sitecustomize; print(sitecustomize.mark)"
    assert record("out", sys.executable, "-c", program, flags=["--env", f"PYTHONPATH={Path.cwd()}"]).stdout == b"own\n"


def test_only_an_earlier_recording_is_replaced(inputs, capsys):
    Path("out/model-1").mkdir(parents=True)
    Path("out/model-1/mine.txt").write_text("mine")
    for _ in range(2):
        assert record("out", sys.executable, APP, MODEL, inputs, flags=["--calls", "2"]).returncode == 0
    assert [len(model.calls) for model in read_recording(Path("out")).models] == [2]
    assert Path("out/model-1/mine.txt").exists()
    Path("out/recording.json").write_text("{}")
    assert main(["record", "--out", "out", "--", "true"]) == 2
    assert "opblame did not write it" in capsys.readouterr().err


@PLACES
def test_a_run_that_recorded_nothing_keeps_the_earlier_recording(flags, inputs):
    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    record("out", sys.executable, APP, MODEL, inputs)
    Path("out/model-1/mine.txt").write_text("mine")
    before = files()
    for command in (["pyhton", APP], [sys.executable, "ap.py"], [sys.executable, APP, MODEL, "typo.npy"]):
        assert record("out", *command, flags=flags).returncode
        assert files() == before
    done = record("out", sys.executable, APP, "out/model-1/model.onnx", inputs, "warm", flags=flags)
    assert done.returncode == 0, "an application may load its model from the recording that it replaces"
    assert len(assert_has_the_calls("out", inputs).calls) == 4
    assert sorted(os.listdir("out")) == ["model-1", "recording.json", "report.json"]
    assert Path("out/model-1/mine.txt").read_text() == "mine"


@PLACES
def test_a_missing_command(flags):
    done = record("out", "no-such-program", flags=flags)
    assert done.returncode == 127 and b"Cannot run no-such-program" in done.stderr


def test_a_link_that_fails(capsys):
    assert main(["record", "--out", "out", "--via", "false", "--", "true"]) == 2
    assert "false" in capsys.readouterr().err and not Path("out").exists()


def test_the_carried_script(inputs):
    assert main(["record", "--script", "carry.py"]) == 0
    assert run(sys.executable, "-I", "-S", "carry.py", "--out", "out", "--", sys.executable, APP, MODEL, inputs).stdout
    assert_has_the_calls("out", inputs)


def test_workers_are_not_sent_the_recorder():
    assert not [name for name in payload.sources() if "recorder/" in name or "hook" in name]


@pytest.mark.slow
def test_through_ssh(inputs, tmp_path):
    command = sys.executable, APP, MODEL, inputs
    with running_sshd(tmp_path) as sshd:
        done = record("far", *command, flags=["--ssh", sshd.destination(), "--env", "ORT_DISABLE_TELEMETRY=1"])
        assert sshd.logins() == 1
    near = record("near", *command)
    assert (done.returncode, done.stdout, done.stderr) == (0, near.stdout, near.stderr)
    assert compared("near", "far")[0] == 0


@pytest.mark.slow
def test_the_script_and_the_link_on_python_2():
    python = pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2)
    command = python, "-c", "import sys; print(sys.stdin.read()); sys.exit(5)"
    main(["record", "--script", "carry.py"])
    carried = run(python, "carry.py", "--out", "out", "--", *command, input=b"hi")
    for done in (carried, record("out", *command, flags=["--via", "env"], input=b"hi")):
        assert (done.returncode, done.stdout) == (5, b"hi\n")


@pytest.mark.slow
def test_a_folder_with_an_accent_between_python_2_and_3(inputs):
    python = pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2)
    main(["record", "--script", "carry.py"])
    done = run(python, "carry.py", "--out", "andré", "--", sys.executable, APP, MODEL, inputs)
    assert done.returncode == 0
    assert_has_the_calls("andré", inputs)
    add_note = "import sys; from opblame_recording.worker.recorder import tap; tap.note('kept'); sys.exit(5)"
    for launcher in (RECORD, (python, "carry.py"), (sys.executable, "carry.py")):
        done = run(*launcher, "--out", "josé", "--", python, "-c", add_note)
        assert done.returncode == 5 and done.stderr.endswith(b"opblame: kept\n")


@pytest.mark.slow
def test_python_2_names_a_missing_command_with_an_accent():
    main(["record", "--script", "carry.py"])
    done = run(pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2), "carry.py", "--out", "out", "--", "démo")
    assert done.returncode == 127 and "Cannot run démo".encode() in done.stderr
