"""The command around a stand-in for the diagnosis, which lets a test choose the outcome."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.reports import report

import opblame
from opblame.cli import flags
from opblame.cli.main import main
from opblame.report.stored import read_report
from opblame.verbs import diagnose as diagnosis

COMMAND = ["diagnose", "model.onnx", "--target", "onnxruntime"]


@pytest.fixture
def diagnosed(monkeypatch, tmp_path):
    """Call it with a report, an error or a function. It returns the list that requests are added to."""
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    requests = []

    def choose(outcome):
        def run(request):
            requests.append(request)
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome() if callable(outcome) else outcome

        monkeypatch.setattr(diagnosis, "run", run)
        return requests

    yield choose
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("verdict", "status"), [("agrees", 0), ("differs", 1), ("refused", 1), ("crashed", 1), ("inconclusive", 3)]
)
def test_the_verdict_sets_the_exit_status(diagnosed, capsys, verdict, status):
    diagnosed(report(verdict=verdict))
    assert main(COMMAND) == status
    assert capsys.readouterr().out.startswith(verdict.upper())
    assert read_report(Path("opblame-out")).verdict == verdict


@pytest.mark.parametrize("error", [opblame.UsageError("No such model."), KeyError("\x1b[2J"), MemoryError()])
def test_an_error_is_one_line_and_never_looks_like_a_verdict(diagnosed, capsys, error):
    diagnosed(error)
    assert main(COMMAND) == 2
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("opblame: ")
    assert err.rstrip().isprintable()


def test_termination_is_an_interrupt(diagnosed):
    diagnosed(lambda: signal.raise_signal(signal.SIGTERM))
    assert main(COMMAND) == 130


def test_an_interrupted_run_writes_what_is_known(diagnosed):
    diagnosed(report(details={"interrupted": True}))
    assert main(COMMAND) == 130
    assert read_report(Path("opblame-out")).findings
    with pytest.raises(KeyboardInterrupt):
        opblame.diagnose("model.onnx", target="onnxruntime")


def test_flags_reach_the_request(diagnosed):
    requests = diagnosed(report())
    words = "--inputs a b --inputs c --outputs y --python py --ssh board --set n=2 --set on=true --set name=a,b "
    words += "--env A=1=2 --reference openvino --reference-set k=[1] --runs 5 --until locate --budget 1m30s --out o"
    main([*COMMAND, *words.split()])
    (request,) = requests
    settings = {"n": 2, "on": True, "name": "a,b"}
    assert request.target == opblame.Side(
        spec="onnxruntime", python="py", ssh="board", settings=settings, env={"A": "1=2"}
    )
    assert request.reference == opblame.Side(spec="openvino", settings={"k": [1]})
    assert (request.inputs, request.outputs, request.out.parent) == (("a", "b", "c"), ("y",), Path("o"))
    assert (request.runs, request.until, request.budget_seconds) == (5, "locate", 90)


@pytest.mark.parametrize(
    "words", ["--set x", "--runs 0", "--budget soon", "--budget 5ms", "--ssh a --via b", "--pyth p"]
)
def test_bad_flags_exit_with_2(words):
    with pytest.raises(SystemExit, match="2"):
        main([*COMMAND, *words.split()])


def test_a_placed_reference_must_be_named(diagnosed, capsys):
    assert main([*COMMAND, "--reference-python", "py"]) == 2
    assert "Add --reference" in capsys.readouterr().err


def test_durations():
    assert [flags.duration(text) for text in ("45", "1.5s", "10m", "2 min", "1h30m")] == [45, 1.5, 600, 120, 5400]


def test_the_function_writes_nothing_unless_asked(diagnosed):
    requests = diagnosed(report())
    assert opblame.diagnose(Path("model.onnx"), target="openvino", inputs={"x": [1]}) == report()
    assert requests[0].inputs == ({"x": [1]},)
    assert os.listdir() == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "opblame", "diagnose", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "opblame.cli.main" in imported
    assert not imported & {"numpy", "rich", "jinja2", "onnx"}


def test_a_lack_of_memory_is_named(diagnosed, capsys):
    diagnosed(MemoryError())
    assert main(COMMAND) == 2
    assert "too little memory" in capsys.readouterr().err
