"""The symptom pages' commands, run as written. `board` is a real sshd on this machine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.environments import ONNXRUNTIME_1_20, TORCH_2, packages_for, python_with
from support.exporters import FOR_TORCH
from support.sshd import running_sshd

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs" / "symptoms").glob("*.md"))


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [line.rsplit("  # ", 1) for block in blocks for line in block.splitlines()]


def write_program(path, command):
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_of_a_symptom_page(page, tmp_path):
    clone, board, programs = (tmp_path / name for name in ("clone", "board", "bin"))
    for folder in (clone, board, programs):
        folder.mkdir()
    for name in ("examples", "tests"):
        (clone / name).symlink_to(ROOT / name)
    (board / "venv").symlink_to(python_with(*ONNXRUNTIME_1_20).parent.parent)
    write_program(programs / "ssh", f"{shutil.which('ssh')} -F {board}/ssh_config")
    env = {**os.environ, "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if "$TORCH" in page.read_text():
        python, env["TORCH"] = python_with(*TORCH_2), str(programs / "torch-python")
        write_program(programs / "torch-python", f"env PYTHONPATH={packages_for(python, *FOR_TORCH)} {python}")
    with running_sshd(board):
        for command, statuses in commands(page):
            done = subprocess.run(command, shell=True, cwd=clone, env=env, capture_output=True, text=True)
            assert str(done.returncode) in statuses.split(" or "), f"{command}\n{done.stdout}{done.stderr}"


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
