"""What a side is made of, and how two sides differ."""

from collections.abc import Mapping

ORDER = (
    *(
        "runtime",
        "runtime_build",
        "converter",
        "device",
        "python",
        "numpy",
        "os",
        "kernel",
        "architecture",
        "cpu",
        "cpu_features",
    ),
    *("board", "gpu", "compute_capability", "cuda", "cuda_driver", "cudnn", "l4t", "jetpack"),
)
ABSENT = "-"
# By the longest matching start of the L4T release.
_JETPACKS = {
    "28.1": "3.1",
    "28.2": "3.2 or 3.3",
    "28.2.1": "3.2.1 or 3.3",
    "31.1": "4.1.1",
    "32.1": "4.2",
    "32.2": "4.2.1 to 4.2.3",
    "32.3.1": "4.3",
    "32.4": "4.4",
    "32.5": "4.5",
    "32.6.1": "4.6",
    "32.7": "4.6.1 to 4.6.6",
    "35": "5",
    "36": "6",
    "38.2": "7.0",
    "38.4": "7.1",
    "39.2": "7.2",
}


def jetpack(l4t: str, cudnn: str = "") -> str:
    parts = l4t.split(".")
    starts = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    found = next((_JETPACKS[start] for start in starts if start in _JETPACKS), "")
    if found.endswith(" or 3.3") and cudnn.startswith(("7.0.", "7.1.")):
        # These share their L4T release, and differ in cuDNN.
        return "3.3" if cudnn.startswith("7.1.") else found.split()[0]
    return found


def completed(facts: Mapping[str, str]) -> dict[str, str]:
    """With what follows from them, in the order for reading."""
    whole = {"jetpack": jetpack(facts.get("l4t", ""), facts.get("cudnn", "")), **facts}
    return {key: whole[key] for key in dict.fromkeys((*ORDER, *whole)) if whole.get(key)}


def differences(a: Mapping[str, str], b: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    pairs = {key: (a.get(key, ABSENT), b.get(key, ABSENT)) for key in dict.fromkeys((*ORDER, *a, *b))}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
