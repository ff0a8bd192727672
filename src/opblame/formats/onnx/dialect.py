"""Where PyTorch's two exporters write down a node's module."""

from __future__ import annotations

import re

from opblame.boundary.export import dialect
from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.graph import Node

_ROOT = "(model)"


class Dialect(dialect.Dialect):
    graph: OnnxGraph

    def origins(self, node: Node) -> list[str]:
        for entry in self.graph.protos[node].metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes" and len(scopes := re.findall("'([^']*)'", entry.value)) > 1:
                return [scopes[-2] or _ROOT]
        if not node.name.startswith("/"):
            return super().origins(node)
        path: list[str] = []
        for scope in node.name.split("/")[1:-1]:  # /body/body.1/conv/Conv is body.1.conv
            if path and scope.startswith(path[-1] + "."):
                path.pop()
            path.append(scope)
        module = ".".join(path) or _ROOT
        return [re.sub(r"_\d+$", "", module), module]  # a module's second call is numbered
