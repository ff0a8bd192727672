"""TensorFlow."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("graphdef",),
    package="tensorflow",
    recipe=Part(f"{__name__}.releases:recipe"),
    patience=2.0,
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:lines"),
    loading=Part(f"{__name__}.remote.loading:Loading"),
    other_packages=("tensorflow-cpu",),
    everything_off={"disable_meta_optimizer": True},
    stand_in={},
    recorded=(
        "tensorflow.python.client.session",
        "tensorflow.python.eager.def_function",
        "tensorflow.python.eager.function",
        "tensorflow.python.eager.polymorphic_function.polymorphic_function",
        "tensorflow.python.eager.polymorphic_function.concrete_function",
        "tensorflow.python.keras.engine.training",
        "tensorflow.python.keras._impl.keras.engine.training",
        "keras.engine.training",
        "keras.src.engine.training",
        "keras.src.models.model",
        "tf_keras.src.engine.training",
    ),
)
