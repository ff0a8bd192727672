"""TFLite flatbuffers."""

from opblame.model.declarations import Format, Part, Sign

FORMAT = Format(
    title="TFLite",
    suffixes=(".tflite", ".lite"),
    load=Part(f"{__name__}.load:load"),
    sign=lambda path, start: Sign.SURE if start[4:] == b"TFL3" else Sign.NONE,
    read=Part(f"{__name__}.load:read_up_to"),
    home="tflite",
    stated=Part(f"{__name__}.graph:stated"),
    editor=Part(f"{__name__}.editing:Editor"),
    mixer=Part(f"{__name__}.mixing:Mixer"),
    dialect=Part(f"{__name__}.dialect:Dialect"),
    rewrites=Part(f"{__name__}.rewrites"),
)
