"""How ExecuTorch takes its settings: for the adapter, for reproducers, and as the lines of a fix."""

from ....worker.hints import Any  # noqa: F401


def partitioner_lines(settings):
    # type: (dict[str, Any]) -> Any
    yield "from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS"
    yield "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner"
    yield "portable = %r" % (list(settings.get("portable_ops", ())),)
    yield "configs = [each for each in ALL_PARTITIONER_CONFIGS if each.target_name not in portable]"
    per_op = ", per_op_mode=True" if settings.get("per_op_mode") else ""
    yield "partitioner = [XnnpackPartitioner(configs%s)] if configs else []  # for to_edge_transform_and_lower" % per_op
