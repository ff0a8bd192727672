"""One seeded fault in one trained model, through `diagnose` with its default budget. Shared with the benchmark."""

import zlib

import numpy as np
from support import plants, trained

import opblame

LEAST_MOVE = 0.05
MOST_NODES = 8


def _pictures():
    return [trained.photographs(), trained.photographs(2)]


def _sentences():
    both = trained.sentences()
    return [{name: rows[1:, :4] for name, rows in both.items()}, both]


# The model, two samples of unlike shapes, and the type of its floats.
MODELS = {
    "ResNet-50 float32": (trained.resnet50, _pictures, "float32"),
    "ResNet-50 float16": (lambda: trained.in_float16(trained.resnet50()), _pictures, "float16"),
    "ResNet-50 uint8": (lambda: trained.in_uint8(trained.resnet50(), trained.photographs(4)), _pictures, "float32"),
    "MiniLM float32": (trained.minilm, _sentences, "float32"),
    "MiniLM float16": (lambda: trained.in_float16(trained.minilm()), _sentences, "float16"),
}


def try_planted(name, kind, seed):
    build, make_samples, dtype = MODELS[name]
    model, samples = build(), make_samples()
    if kind != "earlier call":
        samples = samples[:1] if name.startswith("ResNet") else samples[1:]
    elif name.startswith("ResNet"):
        samples.reverse()  # the larger batch comes first, and the search is of the smaller
    generator, found = np.random.default_rng([seed, zlib.crc32(f"{name} {kind}".encode())]), None
    while found is None:
        found = plants.just_strong_enough(plants.draw_plant(model, kind, dtype, generator), model, samples, LEAST_MOVE)
    plant, moved = found
    report = opblame.diagnose(model, target=plants.target_with(plant), inputs=samples, until="locate")
    return {
        "model": name,
        "kind": kind,
        "seed": seed,
        "plant": plant,
        "moved": moved,
        "verdict": report.verdict,
        "output_error": report.output_error,
        "named": [node for finding in report.findings for node in finding.nodes],
        "causes": [finding.cause for finding in report.findings],
        "seconds": report.cost.seconds,
        "runs": report.cost.target_runs,
    }


def outcome_of(row):
    if row["verdict"] != "differs":
        return row["verdict"]
    if row["plant"]["node"] not in row["named"]:
        return "innocent" if row["named"] else "no node named"
    return "located" if len(row["named"]) <= MOST_NODES else "too wide"
