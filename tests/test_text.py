import pytest

from opblame import text
from opblame.errors import UsageError

CLEAN = "[targets.café]\nspec = 'tflite'\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    coloured = CLEAN.replace("spec", "\x1b[1;31mspec\x1b(B\x1b[m").replace("\n", line_end)
    (tmp_path / "file").write_bytes(coloured.encode(encoding))
    assert text.read_text(tmp_path / "file") == CLEAN


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="No such file"):
        text.read_text(tmp_path / "absent")
    monkeypatch.setattr(text, "LARGEST_TEXT", 4)
    (tmp_path / "log").write_text("12345")
    with pytest.raises(UsageError, match="over the limit"):
        text.read_text(tmp_path / "log")


def test_control_characters_are_spelled_out():
    assert text.printable("é[i]\x1b[2J\n\u202e\udc80") == r"é[i]\x1b[2J\n\u202e\udc80"
    assert text.straighten("\u201cx\u201d\u00a0\u2018y\u2019") == "\"x\" 'y'"


@pytest.mark.parametrize(
    "line", ["错误: 显存不足", "100%|████| 5/5 ✓\b\b", "é", "佛抗敞犊", "Ошибка «Conv»", "/home/josé/модель 模型"]
)
@pytest.mark.parametrize("padding", [0, 1, 500])
def test_utf_8_is_never_taken_for_another_encoding(line, padding):
    whole = "CUDA error: out of memory\n" * padding + line
    assert text.read_text(whole.encode()) == whole


@pytest.mark.parametrize("stray", [b"\x81\x8d", "错误".encode("gbk"), bytes(999), bytes(range(128, 256))])
def test_stray_bytes_hide_no_line(stray):
    assert text.read_text(stray + b"\nCUDA error: out of memory\n").endswith("\nCUDA error: out of memory\n")
