"""Made-up reports, for testing the views."""

import dataclasses

from opblame.findings import Cost, Deviation, Finding, Fix, Op, OpError, Report

AWKWARD_NAME = "[/model.0/conv] x[i] <script>alert(1)</script> :smile: é\x1b[2J\x00\n\"'"


def finding(name="pool", **changes):
    tensor = ("float32[1,8,12,12]",)
    whole = Finding(
        nodes=("pad", name),
        cause="optimizer",
        summary="Each node is right alone, and together they are wrong.",
        ops=(Op(name="pad", type="Pad", inputs=tensor, outputs=tensor), Op(name=name, type="AveragePool")),
        deviation=Deviation(budgets=41000.0, relative_l2=0.31, largest=1.5, wrong_elements=352, elements=1152),
        evidence=("With true values in their place the outputs heal.",),
        reproducer="repro-1",
    )
    return dataclasses.replace(whole, **changes)


def report(**changes):
    whole = Report(
        verb="diagnose",
        verdict="differs",
        summary="Two nodes compute wrong values.",
        model="model.onnx",
        target="onnxruntime 1.20.1 (cpu)",
        findings=(finding(),),
        fix=Fix(set={"disabled_optimizers": ["Pad_Fusion"]}, verified=True, summary="Switch off one optimiser."),
        notes=("One op is random.",),
        next_step="Deploy with the setting above.",
        environments={"target": {"numpy": "1.26"}, "reference": {"numpy": "2.0"}},
        differences={"numpy": ("1.26", "2.0")},
        profile=(OpError(name="pad", type="Pad", budgets=None), OpError(name="pool", type="AveragePool", budgets=0.2)),
        cost=Cost(target_runs=11, seconds=2.0),
    )
    return dataclasses.replace(whole, **changes)
