"""The package as others get it: installed outside the checkout, with no extra."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
UV = uv.find_uv_bin()


def wheel(folder):
    subprocess.run([UV, "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_does_the_main_job_and_brings_no_framework(source, tmp_path):
    programs = tmp_path / "venv" / "bin"
    subprocess.run([UV, "venv", "-q", "-p", sys.executable, programs.parent], check=True)
    subprocess.run([UV, "pip", "install", "-q", "-p", programs / "python", source(tmp_path)], check=True)
    listed = subprocess.check_output([UV, "pip", "list", "-q", "--format", "json", "-p", programs / "python"])
    heavy = {"tensorflow", "tensorboard", "torch", "openvino", "ai-edge-litert"}
    assert not {each["name"] for each in json.loads(listed)} & heavy
    shipped = {path.name for path in programs.parent.glob("lib/*/site-packages/opblame/formats/graphdef/descriptors.*")}
    assert shipped == {"descriptors.binpb.gz", "descriptors.LICENSE", "descriptors.NOTICE"}

    frozen = ROOT / "tests" / "cases" / "tf19-erfnet" / "model.pb"
    command = [programs / "opblame", "check", frozen, "--platform", "jetpack-3.3-tx2", "--out", "checked"]
    assert "SpaceToBatchND" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    shutil.copy(ROOT / "examples" / "pad_avgpool.onnx", tmp_path)
    command = [programs / "opblame", "diagnose", "pad_avgpool.onnx", "--target", "onnxruntime==1.20.1"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 1
    report = json.loads((tmp_path / "opblame-out" / "report.json").read_text())
    assert report["findings"][0]["nodes"] == ["down/pad", "down/pool"]
    assert report["findings"][0]["reproducer"]
    assert report["findings"][0]["details"]["known_issues"]
    assert report["fix"]["verified"]
    assert "down/pool" in (tmp_path / "opblame-out" / "report.html").read_text()
