import string

import pytest
from support.networks import Network, noise
from support.sshd import running_sshd

from opblame import UsageError
from opblame.cli.main import main
from opblame.formats.graphdef import porting as graphdef
from opblame.formats.onnx import porting as onnx
from opblame.knowledge.platforms.blockers import bundled_rules
from opblame.knowledge.platforms.conditions import CONDITIONS
from opblame.remedies.rule import rules_for
from opblame.runtimes.tensorrt.platforms.board import recognise
from opblame.runtimes.tensorrt.platforms.catalog import names, platform_named

INSTALLED = "install ok installed"


def test_every_listed_platform_can_be_used(capsys):
    assert main(["check", "--list"]) == 0
    assert set(names()) <= set(capsys.readouterr().out.split())
    for name in names():
        format = "graphdef" if name.endswith("-uff") or name.startswith("jetpack-3") else "onnx"
        assert platform_named(name, format).name == name


def test_the_rules_are_well_formed():
    rewrites = {*onnx.REWRITES, *graphdef.REWRITES, *(rule.name for rule in rules_for("onnx"))}
    assert len({rule.id for rule in bundled_rules()}) == len(bundled_rules())
    for rule in bundled_rules():
        assert set(rule.when) <= set(CONDITIONS) and set(rule.rewrites) <= rewrites
        assert rule.source and (rule.instead or rule.warning)
        assert all(field is None or field.isidentifier() for _, field, *_ in string.Formatter().parse(rule.reason))


@pytest.mark.parametrize(
    ("name", "opset", "has", "lacks"),
    [
        ("tensorrt-6.0", 10, "Resize", "Tile"),
        ("tensorrt-6.0", 10, "Cos", "Sin"),
        ("tensorrt-6.0", 10, "Cosh", "Sinh"),
        ("tensorrt-7.0", 11, "Sin", "If"),
        ("tensorrt-8.4", 17, "HardSwish", "RandomNormal"),
        ("tensorrt-9.0", 19, "IsInf", "CastLike"),
        ("tensorrt-9.2", 19, "CastLike", "Gelu"),
        ("jetpack-4.4-nano", 11, "Tile", "Einsum"),
        ("jetpack-4.6-tx2", 13, "CumSum", "ScatterND"),
        ("TensorRT 8.2.1", 13, "ScatterND", "NonZero"),
        ("jetpack-5.1.2-agx-orin", 17, "GridSample", "LayerNormalization"),
        ("tensorrt-8.6", 17, "LayerNormalization", "Gelu"),
        ("jetpack-6.2-orin-nano", 20, "Gelu", "STFT"),
        ("tensorrt-11.2", 24, "RMSNormalization", "Det"),
    ],
)
def test_op_lists_follow_the_releases(name, opset, has, lacks):
    platform = platform_named(name, "onnx")
    assert (platform.opsets[1], has in platform.ops, lacks in platform.ops) == (opset, True, False)


def test_a_list_that_stands_in_says_so():
    assert "That of 10.15 stands in" in platform_named("jetpack-7.2-thor", "onnx").remarks[0]
    assert "That of 5.1 stands in" in platform_named("jetpack-4.2-tx2", "onnx").remarks[0]
    assert platform_named("tensorrt-8.2", "onnx").remarks == ()


def test_a_jetpack_is_checked_for_the_runtime_that_takes_the_format():
    assert platform_named("jetpack-4.2-tx2", "graphdef").title == "tensorflow 1.13.1"
    assert platform_named("jetpack-4.2-tx2", "graphdef", "tensorrt").title == "TensorRT 5.0.6's UFF parser"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("tensort-8.2", "onnx"), "Did you mean tensorrt-8.2"),
        (("jetpack-4.2", "onnx"), "Did you mean jetpack-4.2-tx2"),
        (("jetpack-5.1-tx2", "onnx"), "Its boards: xavier"),
        (("tensorrt-5.1-uff", "onnx"), r"Use tensorrt-5\.1\."),
        (("tensorrt-8.2", "graphdef"), "Convert it to ONNX"),
        (("jetpack-3.1-tx2", "onnx"), "no rules for TensorRT 2.1"),
        (("jetpack-6.1-orin", "graphdef", "tensorrt"), "no UFF rules"),
        (("jetpack-4.2-tx2", "onnx", "tensorflow"), "does not read ONNX"),
        (("tensorrt-8.2", "tflite"), "Use diagnose"),
    ],
)
def test_a_platform_that_does_not_fit(arguments, says):
    with pytest.raises(UsageError, match=says):
        platform_named(*arguments)


@pytest.mark.parametrize(
    ("said", "name"),
    [
        (f"model: quill\n# R28 (release), REVISION: 2.1, X\n{INSTALLED} tensorrt 4.0.2.0-1", "jetpack-3.3-tx2"),
        (f"model: quill\n# R28 (release), REVISION: 2.0, X\n{INSTALLED} tensorrt 3.0.4-1", "jetpack-3.2-tx2"),
        (f"model: NVIDIA Jetson Nano Developer Kit\n{INSTALLED} nvidia-l4t-core 32.7.1-2022", "jetpack-4.6.1-nano"),
        ("model: NVIDIA Jetson Xavier NX\n# R35 (release), REVISION: 1.0, X", "jetpack-5.0.2-xavier-nx"),
        ("model: quill\n# R28 (release), REVISION: 4.0, X", "jetpack-3.3.3-tx2"),
        ("model: Jetson AGX Orin\n# R34 (release), REVISION: 1.1, X", "jetpack-5.0-orin"),
        ("model: Jetson AGX Orin\n# R36 (release), REVISION: 2.0, X", "jetpack-6.0-orin"),
        ("model: NVIDIA Jetson Orin Nano\n# R36 (release), REVISION: 4.3, X", "jetpack-6.1-orin"),
        (f"model: \n{INSTALLED} libnvinfer10 10.9.0.34-1+cuda12.8", "tensorrt-10.9.0"),
        ("model: \ndeinstall ok config-files libnvinfer8 8.6.1", None),
    ],
)
def test_a_board_is_recognised(said, name):
    """The lines are written here: no Jetson was at hand."""
    assert (recognise(said, "onnx") or [None])[0] == name


def mish(folder):
    network = Network(18, x=noise(2))
    network.add("Mish", "x")
    return network.save(folder)


def test_the_platform_is_read_through_a_shell(check, tmp_path):
    """A stand-in for dpkg-query says that TensorRT 8.5 is installed."""
    (tmp_path / "dpkg-query").write_text(f"#!/bin/sh\necho '{INSTALLED} libnvinfer8 8.5.3-1'\n")
    (tmp_path / "dpkg-query").chmod(0o755)
    report = check(mish(tmp_path), None, "--via", f"env PATH={tmp_path}:/usr/bin:/bin")
    assert (report["details"]["platform"], list(report["rules"])) == ("tensorrt-8.5.3", ["opset", "op: Mish"])


@pytest.mark.slow
def test_a_host_that_is_no_platform(tmp_path, capsys):
    with running_sshd(tmp_path) as sshd:
        assert main(["check", str(mish(tmp_path)), "--ssh", sshd.destination(), "--out", str(tmp_path / "out")]) == 2
    assert "neither a known JetPack nor a TensorRT package" in capsys.readouterr().err
