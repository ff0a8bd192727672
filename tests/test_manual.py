"""The manual against the product. The symptom pages' commands run as written, with a real sshd as `board`."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from support.environments import ONNXRUNTIME_1_20, TORCH_2, packages_for, python_with
from support.exporters import FOR_TORCH
from support.sshd import running_sshd

from opblame.findings import Cause

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs" / "symptoms").glob("*.md"))
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks_of(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(name), re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    pattern = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in MANUAL for link in re.findall(pattern, text_of(page))]
    assert len(links) > 20
    for page, path, anchor in links:
        linked = page.parent / path if path else page
        assert linked.exists(), (page.name, path)
        assert not anchor or anchor in anchors_of(linked), (page.name, path, anchor)


def test_the_paths_that_pages_name_exist():
    bases = (ROOT, ROOT / "src" / "opblame")
    folders = {each.name for base in bases for each in base.iterdir() if each.is_dir()} - {"opblame-out"}
    named = {(page.name, path) for page in MANUAL for path in re.findall(r"`(\w+/[\w./-]*)`", text_of(page))}
    named = {(page, path) for page, path in named if path.split("/")[0] in folders and "evaluator" not in path}
    assert len(named) > 20
    assert [each for each in named if not any(any(base.glob(each[1].replace("NAME", "*"))) for base in bases)] == []


def test_the_glossarys_names_are_where_it_says():
    rows = re.findall(r"^\| `(\w+)` \|.*\| `([\w/]+\.py)` \|$", text_of("docs/glossary.md"), re.MULTILINE)
    assert len(rows) > 15
    for name, path in rows:
        assert re.search(rf"^(class {name}\b|{name} = )", text_of(f"src/opblame/{path}"), re.MULTILINE), (name, path)


def test_the_catalogue_of_rewrites_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "catalogue.py"))["page"]()
    assert text_of("docs/rewrites.md") == written, "Run: python docs/catalogue.py"


def test_every_cause_is_described():
    first_cells = " ".join(re.findall(r"^\|[^|]*", text_of("docs/causes.md"), re.MULTILINE))
    assert [cause for cause in get_args(Cause) if f"`{cause}`" not in first_cells] == []


def test_the_readmes_report_is_an_abridgement_of_the_explained_one():
    (abridged,) = blocks_of("README.md", "text")
    whole = " ".join(" ".join(blocks_of("docs/report.md", "text")).split())
    assert [line for line in abridged.splitlines() if " ".join(line.split()) not in whole] == []


def test_the_example_of_a_runtime_works(tmp_path):
    folder = tmp_path / "evaluator"
    (folder / "remote").mkdir(parents=True)
    declaration, adapter = blocks_of("docs/extending.md", "python")[:2]
    for name, source in {"__init__.py": declaration, "remote/__init__.py": "", "remote/adapter.py": adapter}.items():
        (folder / name).write_text(source)
    script = f"""
import opblame, opblame.runtimes
opblame.runtimes.__path__.append({str(tmp_path)!r})
print(opblame.diagnose("examples/pad_avgpool.onnx", target="evaluator").verdict)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["agrees"], done.stderr
