"""Which provider ran each node. Only the profile tells that in every release, and for every provider."""

from __future__ import absolute_import, division

import json
import re

from ....worker.adapter import placed
from ....worker.hints import Any  # noqa: F401

ASSIGNMENTS = "session.record_ep_graph_assignment_info"


def short_name(provider):
    # type: (str) -> str
    return provider.replace("ExecutionProvider", "").lower()


def placement(session, provider, profile, unnamed):
    # type: (Any, str, Any, dict[str, str]) -> dict[str, Any]
    """Ends the profiling. `profile` is its open file, and `unnamed` has the nodes that the runtime gave names to."""
    session.end_profiling()
    with profile:
        events = json.loads(profile.read().decode("utf-8", "replace"), strict=False)
    kernels = {
        re.sub(r"(_token_\d+)?_kernel_time$", "", event["name"]): event["args"]["provider"]
        for event in events
        if "provider" in event.get("args", ()) and not event["args"].get("op_name", "").startswith("Memcpy")
    }
    moved = [unnamed.get(name, name) for name in kernels if kernels[name] != provider]
    # These have the names from before the CPU's own fusions.
    groups = getattr(session, "get_provider_graph_assignment_info", list)()  # type: Any
    assigned = [node.name for group in groups if group.ep_name != provider for node in group.get_nodes()]
    names = assigned if assigned and all(assigned) else moved + list(filter(None, assigned))
    others = sorted({short_name(each) for each in kernels.values() if each != provider})
    return placed(short_name(provider), names, provider not in kernels.values(), " or ".join(others) or "cpu")
