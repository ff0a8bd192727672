import shutil
import subprocess

import pytest

from opblame.cli.main import main


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("diag", "diagnose"),
        ("diagnose mod", "model.onnx"),
        ("diagnose m --jun", "--junit"),
        ("diagnose m --until l", "locate"),
    ],
)
def test_bash_completes(tmp_path, capsys, typed, offered):
    (tmp_path / "model.onnx").touch()
    assert main(["completion", "bash"]) == 0
    script = f"""{capsys.readouterr().out}
        COMP_WORDS=(opblame {typed}); COMP_CWORD={len(typed.split())}
        $(complete -p opblame | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash"], input=script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [offered]
