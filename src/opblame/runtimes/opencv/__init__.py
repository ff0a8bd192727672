"""OpenCV's DNN module."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("onnx",),
    package="opencv-python-headless",
    modules=("cv2",),
    needs_ends=True,
    loses_outputs=True,
    fast_algorithms={"Winograd's method": {"enableWinograd": False}},
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.adapter:lines"),
    recorded=("cv2",),
)
