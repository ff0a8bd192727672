"""The lines that apply TensorFlow's settings in an application."""

from collections.abc import Iterator, Mapping
from typing import Any


def lines(settings: Mapping[str, Any]) -> Iterator[str]:
    yield "config = tf.ConfigProto()  # under tf.compat.v1 in TensorFlow 2"
    yield "rewriter = config.graph_options.rewrite_options"
    for key, value in settings.items():
        owner = "config" if key.endswith("_parallelism_threads") else "rewriter"
        owner = "config.graph_options.optimizer_options" if key == "global_jit_level" else owner
        yield f"{owner}.{key} = " + (f"{owner}.{value}" if isinstance(value, str) else repr(value))
    yield "session = tf.Session(config=config)"
