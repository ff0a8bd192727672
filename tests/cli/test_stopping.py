"""However a verb is stopped, its folder holds the old result whole or the new one whole, and all of the user's files.

The searches of `diagnose` and `versions`, the page's layout and the recorded application are stand-ins, so that every
change to the folder can be tried as the last. The tests on a real full disk use none.
"""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from support import environments as pinned
from support.recordings import APPS, MODEL, written
from support.reports import finding, report
from support.stopping import WAYS, stops

from opblame import outdir
from opblame.cli import fleet
from opblame.cli.main import main
from opblame.findings import Cost, Fix
from opblame.report.fleet import Result
from opblame.report.folder import VIEWS, publish
from opblame.report.stored import read_report, to_json
from opblame.samples.recording import read_recording
from opblame.verbs import diagnose as diagnosis
from opblame.verbs import versions as survey

OUT = Path("out")
MINE = ("notes.txt", "fixed-2.onnx", "model-1/notes.txt")
DIAGNOSE = ["diagnose", "--target", "onnxruntime", "--out", "out"]


def diagnosed(request):
    folder, stem = outdir.claim(request.out, "repro-1"), outdir.claim(request.out, "fixed")
    folder.mkdir()
    for path in (folder / "repro.py", folder / "data.npz", Path(f"{stem}.onnx"), Path(f"{stem}.onnx.data")):
        path.write_text(request.model)
    fix = Fix(model=f"{stem.name}.onnx", verified=True)
    return report(model=request.model, findings=(finding(reproducer=folder.name),), fix=fix)


def diagnosed_all(request, targets, out):
    folders = [outdir.claim(out, target.spec) for target in targets]
    for folder in folders:
        (folder / "repro-1").mkdir(parents=True)
        (folder / "repro-1/repro.py").write_text(request.model)
    return [Result(folder.name, folder, report(model=request.model, fix=None)) for folder in folders], False


def command(verb, name):
    """The words of a run whose every file tells of `name`, which is "old" or "new"."""
    size = {"old": 3, "new": 5}[name]
    head = '<ir_version: 8, opset_import: ["" : 17]>'
    onnx.save(
        onnx.parser.parse_model(f"{head} g (float[{size}] x) => (float[{size}] y) {{ y = HardSwish(x) }}"),
        f"{name}.onnx",
    )
    Path(f"{name}.log").write_text("CUDA error: out of memory\n")
    np.save(f"{name}.npy", np.arange(size))
    written(name, ({"x": np.arange(size)}, {"y": np.ones(size)}))
    application = f'for home in out/.opblame-recording-*; do [ -e "$home/.room" ] && cp -r {name}/model-1 "$home"; done'
    if name == "old":
        application = "cp -r old/model-1 out"
    return {
        "diagnose": [*DIAGNOSE, f"{name}.onnx"],
        "fleet": [*DIAGNOSE, f"{name}.onnx", "--target", "openvino"],
        "check": ["check", f"{name}.onnx", "--platform", "tensorrt-7.1", "--fix", "--out", "out"],
        "compare": ["compare", f"{name}.npy", f"{name}.npy", "--out", "out"],
        "explain": ["explain", f"{name}.log", "--out", "out"],
        "versions": ["versions", name, "--from", "1.20", "--out", "out"],
        "record": ["record", "--out", "out", "--", "sh", "-c", f"{application}; true"],
    }[verb]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def stand_ins(monkeypatch):
    monkeypatch.setattr(diagnosis, "run", diagnosed)
    monkeypatch.setattr(fleet, "diagnose_all", diagnosed_all)
    monkeypatch.setitem(VIEWS, "report.html", to_json)
    surveyed = {"findings": (finding(reproducer=None),), "details": {"releases": {}}}
    monkeypatch.setattr(survey, "survey_releases", lambda folder, *_, **__: report(model=str(folder), **surveyed))


def contents(*paths):
    files = sorted(file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    return {str(file): file.read_bytes() for file in files}


def result(head="report.json"):
    """What a reader finds who starts from the report or the recording's index, wherever the files lie."""
    if (OUT / "recording.json").exists():
        recording = read_recording(OUT)
        calls = [call for model in recording.models for call in model.calls]
        return recording.exit, [each.array.tolist() for call in calls for each in (*call.inputs, *call.outputs)]
    found = read_report(OUT / head)
    paths = [OUT / each.reproducer for each in found.findings if each.reproducer]
    paths += OUT.glob(f"{found.fix.model}*") if found.fix and found.fix.model else []
    return found.model, list(contents(*paths).values())


def add_the_users_files():
    for name in MINE:
        (OUT / name).parent.mkdir(exist_ok=True)
        (OUT / name).write_text("mine")


def assert_the_users_files_are_there():
    assert [(OUT / name).read_text() for name in MINE] == ["mine"] * len(MINE)


def restore():
    shutil.rmtree(OUT)
    shutil.copytree("saved", OUT)


QUICK = {("diagnose", "SIGKILL"), ("record", "SIGKILL"), ("record", "full"), ("diagnose", "full")}
VERBS = ("diagnose", "fleet", "check", "compare", "explain", "versions", "record")
STOPS = [pytest.param(v, way, marks=() if (v, way) in QUICK else pytest.mark.slow) for v in VERBS for way in WAYS]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("verb", "way"), STOPS)
def test_a_stop_at_any_change_leaves_one_whole_result(verb, way, stand_ins, capfd):
    main(command(verb, "old"))
    add_the_users_files()
    shutil.copytree(OUT, "saved")
    old, words = result(), command(verb, "new")
    main(words)
    new, names = result(), set(contents(OUT))
    assert old != new
    capfd.readouterr()
    seen = []
    for status in stops(words, way, restore):
        seen.append(result())
        assert seen[-1] in (old, new) and result("report.html") in (old, new)
        assert_the_users_files_are_there()
        said = capfd.readouterr().err
        assert "unexpected" not in said
        if way == "full" and seen[-1] == old:
            assert "no room on the disk that holds out" in said
            assert status != 0 or verb == "record"
    assert len(seen) >= 5 and old in seen
    assert (result(), set(contents(OUT))) == (new, names)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("verb", ["record", "diagnose"])
@pytest.mark.slow
def test_the_next_run_clears_up_after_a_kill(verb, stand_ins):
    main(command(verb, "old"))
    shutil.copytree(OUT, "saved")
    words = command(verb, "new")
    main(words)
    new = result()
    for _ in stops(words, "SIGKILL", restore):
        main(words)
        assert result() == new
        assert not list(OUT.glob(".opblame-re*"))


@pytest.mark.parametrize("changes", [{"details": {"interrupted": True}}, {"cost": Cost(seconds=601)}])
def test_a_run_that_proved_nothing_changes_nothing(changes, stand_ins, monkeypatch, capsys):
    main(command("diagnose", "old"))
    before = contents(OUT)
    monkeypatch.setattr(diagnosis, "run", lambda _: report(verdict="inconclusive", findings=(), fix=None, **changes))
    assert main(command("diagnose", "new")) in (3, 130)
    assert contents(OUT) == before
    assert "out still holds the earlier result" in capsys.readouterr().err


def test_what_an_interrupted_run_found_lies_beside_the_earlier_result(stand_ins, monkeypatch, capsys):
    def interrupted(request):
        diagnosed(request)
        return report(model=request.model, fix=None, details={"interrupted": True})

    main(command("diagnose", "old"))
    before = result()
    monkeypatch.setattr(diagnosis, "run", interrupted)
    assert main(command("diagnose", "new")) == 130
    (draft,) = OUT.glob(".opblame-report-*")
    assert result() == before
    assert str(draft) in capsys.readouterr().err
    assert (draft / read_report(draft).findings[0].reproducer / "repro.py").read_text() == "new.onnx"
    assert not list(draft.glob("fixed*")), "the report does not name it, so it may be half written"
    publish(report(), OUT, keep=[draft / "repro-1"])
    assert draft.exists()
    publish(report(), OUT)
    assert not draft.exists()


@pytest.mark.parametrize("name", ["report.json", "report.html", "fixed.onnx"])
@pytest.mark.parametrize("runs", [0, 1])
def test_junit_replaces_no_result(name, runs, stand_ins):
    for _ in range(runs):
        main(command("diagnose", "old"))
    assert main([*command("diagnose", "new"), "--junit", f"out/../out/{name}"]) == 2
    assert not any(b"testsuite" in data for data in contents(OUT).values())


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=2m none disk && cp -a saved disk/out && cd disk || exit 99
head -c $(( $(stat -f -c '%a*%S' .) - $0 )) /dev/zero > ballast
"$@"; status=$?
rm -r ../out; cp -a out ../out; exit $status
"""


def with_room(size, *words):
    """Runs the command where `out` is on a real file system with this many bytes free, in a private mount."""
    Path("disk").mkdir(exist_ok=True)
    mounted = ["unshare", "-Urm", "sh", "-c", ON_A_SMALL_DISK, str(size), sys.executable, "-m", "opblame"]
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("this system gives no private mounts")
    return subprocess.run([*mounted, *map(str, words)], capture_output=True, text=True)


@pytest.mark.slow
def test_a_real_full_disk_costs_neither_the_verdict_nor_the_earlier_fix():
    python = pinned.python_with(*pinned.ONNXRUNTIME_1_20)
    words = [*DIAGNOSE, str(MODEL), "--python", str(python)]
    assert main(words) == 1
    add_the_users_files()
    shutil.copytree(OUT, "saved")
    before = result()
    done = with_room(16_384, *words)
    assert (done.returncode, done.stdout.split()[0]) == (1, "DIFFERS"), done.stderr
    assert "down/pool" in done.stdout
    assert "no room on the disk that holds out" in " ".join((done.stdout + done.stderr).split())
    assert result() == before
    assert_the_users_files_are_there()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--via", "env")], ids=["local", "via"])
def test_a_real_full_disk_is_not_blamed_on_the_application(flags):
    np.save("inputs.npy", np.random.default_rng(0).random((3, 3, 16, 16), np.float32))
    words = [
        "record",
        "--out",
        "out",
        *flags,
        "--",
        sys.executable,
        APPS / "onnx_app.py",
        MODEL,
        Path.cwd() / "inputs.npy",
    ]
    subprocess.run([sys.executable, "-m", "opblame", *words], check=True, stdin=subprocess.DEVNULL)
    shutil.copytree(OUT, "saved")
    before = contents(OUT)
    for size in (8192, 36_864):
        done = with_room(size, *words)
        assert (done.returncode, len(done.stdout.splitlines())) == (0, 3), done.stderr
        assert "no room on the disk that holds out" in done.stderr and "never ran" not in done.stderr
        assert contents(OUT) == before
    assert json.loads((OUT / "report.json").read_text())["details"]["calls"] == 3
