"""How a reproducer drives TensorFlow."""

from __future__ import annotations

from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader, names_of, save_package
from opblame.targets.target import Target

_CODE = """
def start():
    global tf
    import tensorflow

    tf = getattr(getattr(tensorflow, "compat", None), "v1", tensorflow)
    if DEVICE != "cpu" and not tf.test.is_built_with_cuda():
        raise RuntimeError("This fault needs a GPU, and this TensorFlow was built without support for one.")
    return tensorflow.__version__


def configuration():
    config = tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": int(DEVICE != "cpu")})
    config.gpu_options.allow_growth = True
    config.gpu_options.visible_device_list = DEVICE.partition(":")[2]
    for owner in (config, config.graph_options.optimizer_options, config.graph_options.rewrite_options):
        for key, value in SETTINGS.items():
            field = owner.DESCRIPTOR.fields_by_name.get(key)
            if field is not None and isinstance(value, list):
                getattr(owner, key).extend(value)
            elif field is not None:
                setattr(owner, key, field.enum_type.values_by_name[value].number if field.enum_type else value)
    return config


def load():
    definition = tf.GraphDef()
    with open(MODEL, "rb") as file:
        definition.ParseFromString(file.read())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
        fed = [graph.get_tensor_by_name(name + ":0") for name in INPUTS]
        outputs = [graph.get_tensor_by_name(name if ":" in name else name + ":0") for name in OUTPUTS]
        # Grappler leaves fetched nodes and tiny graphs alone. In the whole model these were neither.
        outputs = [tf.identity(tf.identity(y)) if name in INNER else y for name, y in zip(OUTPUTS, outputs)]
        session = tf.Session(config=configuration())

    def run(inputs):
{marking}        results = [np.asarray(result) for result in session.run(outputs, dict(zip(fed, inputs)))]
        return [result.view(result.dtype[0]) if result.dtype.names else result for result in results]

    return run
"""
_MARKING = """\
        if MARKER is not None:  # Fill the GPU allocator's free blocks, so that what is never written shows.
            with tf.Graph().as_default(), tf.Session(config=configuration()) as filler:
                value = tf.placeholder(tf.float32, [])
                blocks = [tf.fill([2**power], value) for power in range(6, 25)]
                filler.run(blocks, {value: np.full(4, MARKER, np.uint8).view(np.float32)[0]})
"""


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    package = save_package(piece.graph, folder)
    constants = {**names_of(piece, package), "INNER": package.arguments["shielded"], "DEVICE": target.device}
    return Loader(_CODE.replace("{marking}", _MARKING * (target.device != "cpu")), constants)
