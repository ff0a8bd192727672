import codecs

import pytest

from opblame.errors import UsageError
from opblame.request import Side
from opblame.targets.config import expand, resolve

TEXT = """version = 1
[targets.board]
spec = "onnxruntime==1.10.0:cuda"
ssh = "nvidia@board"
python = "env/bin/python"
set = { session.disable_prepacking = 1, disabled_optimizers = ["A"] }
env = { THREADS = 4, NOTE = "it\u2019s" }
[targets.desk]
spec = "openvino"
python = "env/bin/python"
[groups]
pair = ["board", "desk"]
all = ["pair", "desk", "onnxruntime==1.20.1"]
"""
BOARD = Side(
    spec="onnxruntime==1.10.0:cuda",
    ssh="nvidia@board",
    python="env/bin/python",
    settings={"session.disable_prepacking": 1, "disabled_optimizers": ["A"]},
    env={"THREADS": "4", "NOTE": "it\u2019s"},
)


@pytest.fixture
def file(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    (tmp_path / "opblame.toml").write_text(TEXT, "utf-8")
    return tmp_path / "opblame.toml"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace('ssh = "nvidia@board"', "ssh\u00a0= \u201cnvidia@board\u201d").encode(),
    ],
    ids=["plain", "bom-crlf", "utf-16", "curly"],
)
def test_a_name_stands_for_its_entry(file, data):
    file.write_bytes(data)
    assert resolve(Side(spec="board")) == BOARD


def test_flags_and_a_device_lie_over_the_entry(file):
    side = resolve(Side(spec="board:cpu", via="docker exec -i box", env={"THREADS": "1"}))
    assert (side.spec, side.ssh, side.via) == ("onnxruntime==1.10.0:cpu", None, "docker exec -i box")
    assert side.env["THREADS"] == "1" and side.settings == BOARD.settings


def test_a_local_python_is_relative_to_the_file(file):
    assert resolve(Side(spec="desk")).python == str(file.parent / "env/bin/python")


def test_groups(file):
    assert [side.spec for side in expand("all")] == ["board", "desk", "onnxruntime==1.20.1"]
    assert expand(Side(spec="pair:cpu", env={"A": "1"}))[0] == Side(spec="board:cpu", env={"A": "1"})
    assert expand("desk") == [Side(spec="desk")]
    with pytest.raises(UsageError, match=r"is a group.*board, desk"):
        resolve(Side(spec="pair"))


def test_the_file_is_not_read_for_a_runtime(file):
    file.write_text("not TOML at all")
    assert expand("onnxruntime:cpu") == [resolve(Side(spec="onnxruntime:cpu"))]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nnew = 1", "Upgrade opblame"),
        ("[targets.desk]", "[targets.desk", "not valid TOML.*line 8"),
        ("[groups]", "[group]", "Did you mean groups"),
        ("ssh =", "shh =", "Did you mean ssh"),
        ('"nvidia@board"', "3", "must be text"),
        ('spec = "openvino"', "", "needs spec"),
        ('spec = "openvino"', 'spec = "openvino"\nssh = "a"\nvia = "b"', "both ssh and via"),
        ("targets.desk", "targets.openvino", "cannot be a name"),
        ('["board", "desk"]', '["bord"]', "Did you mean board"),
        ('["board", "desk"]', "[]", "must list"),
        ('["board", "desk"]', '["all"]', "contains itself"),
        ("all =", "every =", "neither a runtime nor a target"),
    ],
)
def test_mistakes(file, old, new, message):
    file.write_text(TEXT.replace(old, new), "utf-8")
    with pytest.raises(UsageError, match=message):
        [resolve(side) for side in expand("all")]
