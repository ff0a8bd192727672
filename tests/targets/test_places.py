"""Specs, interpreters and command prefixes, and what is said when they are wrong."""

import subprocess
import sys

import pytest
from packaging.version import Version

from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.targets import fingerprint, spec
from opblame.targets.transport import ssh_words

AWKWARD = "a b 'c' \"d\" $(exit 9) `exit 9` \\ ; é\n!x"


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_specs():
    assert spec.parse("onnxruntime==1.20.1:cuda") == spec.Spec("onnxruntime", Version("1.20.1"), "cuda")
    assert spec.parse("OpenVINO:HETERO:GPU,CPU") == spec.Spec("openvino", None, "HETERO:GPU,CPU")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("onnxrunime", "Did you mean onnxruntime"),
        ("onnxruntime=1.20", "Write RUNTIME"),
        ("onnxruntime>=1.20", "Write RUNTIME"),
        ("onnxruntime:cuda==1.20", "Write RUNTIME"),
        ("onnxruntime==latest", "not a version"),
        ("", "Write RUNTIME"),
    ],
)
def test_bad_specs(text, message):
    with pytest.raises(UsageError, match=message):
        spec.parse(text)


@pytest.mark.parametrize(
    ("found", "wanted", "same"),
    [
        ("2.1.0+cpu", "2.1", True),
        ("1.8.0a0+37c1f4a", "1.8.0", True),
        ("8.2.1.8", "8.2.1", True),
        ("1.20.1", "1.20", False),
        ("1.2.0", "1.20", False),
        ("unknown", "1", False),
    ],
)
def test_releases(found, wanted, same):
    assert spec.is_release(found, Version(wanted)) == same


def test_ssh_destinations():
    assert ssh_words("nvidia@tx2:2222") == ["-p", "2222", "nvidia@tx2"]
    assert ssh_words("-J gate fe80::1") == ["-J", "gate", "fe80::1"]
    for text in ("", "-oProxyCommand=x", "ssh tx2", "'tx2"):
        with pytest.raises(UsageError, match="--ssh"):
            ssh_words(text)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ({"python": "/no/python"}, "The Python '/no/python' cannot be run"),
        ({"python": "false"}, "did not start as Python"),
        ({"via": "no-such-command"}, "first word of --via"),
        ({"via": "env", "python": "/no/python"}, "There is no Python .* at '/no/python'"),
        ({"via": """sh -c '"$@" </dev/null' -"""}, "ended without reading its input"),
        ({"via": "sh -c 'echo No such container >&2; exit 1'"}, r"(?s)No worker started.*No such container"),
        ({"via": "sh -c 'yes | head -c 2000000'"}, "No worker started"),
        (
            {"via": "sh -c 'echo opblame is listening; head -c 9000 >/dev/null; date; exec 3>&1; cat >/dev/null'"},
            "is not what a worker sends",
        ),
        ({"spec": "planted==9.9", "python": sys.executable}, "has planted 1.2.3, not 9.9"),
    ],
)
def test_a_target_that_cannot_start(start, side, message):
    with pytest.raises(TargetError, match=message):
        _ = start(**side).label


def test_a_prefix_that_never_answers(start):
    with pytest.raises(TargetError, match="No answer came"):
        _ = start(via="sh -c 'exec sleep 600'", clock=Clock(1)).label


def test_a_prefix_that_opens_a_terminal(start):
    with pytest.raises(TargetError, match="opens a terminal"):
        _ = start(via=f"{sys.executable} -c 'import pty, sys; pty.spawn(sys.argv[1:])'").label


def test_no_numpy_and_no_runtime(start, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(TargetError, match=r"bare/bin/python.* has no numpy"):
        _ = start(python=tmp_path / "bare/bin/python").label
    (tmp_path / "onnxruntime.py").write_text("raise ImportError(\"No module named 'onnxruntime'\")")
    with pytest.raises(TargetError, match=r"onnxruntime is not installed .* `pip install onnxruntime`"):
        _ = start("onnxruntime", env={"PYTHONPATH": str(tmp_path)}).label
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libcudnn.so.8: cannot open shared object file')")
    with pytest.raises(TargetError, match=r"(?s)cannot import onnxruntime.*libcudnn"):
        _ = start("onnxruntime", env={"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}).label


def test_the_current_folder_shadows_nothing(start, tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert start().version == "1.2.3"


def test_the_python_that_has_the_runtime_is_chosen(start, tmp_path):
    script(tmp_path / "python3", f'exec {sys.executable} -S "$@"')
    script(tmp_path / "python2", f'exec {sys.executable} "$@"')
    assert start("onnxruntime", via="env", env={"PATH": str(tmp_path)}).device == "cpu"
    with pytest.raises(TargetError, match="tried python3, python and python2"):
        _ = start(via="env", env={"PATH": str(tmp_path / "empty")}).label


def test_paths_and_values_arrive_as_text_through_a_prefix_that_splits_again(start, tmp_path):
    python = script(tmp_path / AWKWARD / "python", f'exec {sys.executable} "$@"')
    target = start(via="""sh -c 'echo Welcome; eval "$*"' -""", python=python, env={"V": AWKWARD})
    assert target.call("inspect", name="V")["env"] == AWKWARD
    with pytest.raises(UsageError, match="environment variable"):
        start(via="env", env={"A;B": "1"})


def test_fingerprints_name_the_jetpack_and_differ_by_key():
    board = fingerprint.completed({"l4t": "28.2.1", "cudnn": "7.1.5", "python": "3.5.2", "os": "Ubuntu"})
    assert board["jetpack"] == "3.3"
    assert [fingerprint.jetpack(l4t) for l4t in ("28.2.1", "32.7.4", "99.1", "")] == [
        "3.2.1 or 3.3",
        "4.6.1 to 4.6.6",
        "",
        "",
    ]
    desktop = {"python": "3.11.7", "os": "Ubuntu", "cudnn": "7.1.5"}
    assert fingerprint.differences(board, desktop) == {
        "python": ("3.5.2", "3.11.7"),
        "l4t": ("28.2.1", "-"),
        "jetpack": ("3.3", "-"),
    }
