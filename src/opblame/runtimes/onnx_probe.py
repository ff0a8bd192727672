"""A model that any ONNX runtime takes, for trying a device or a setting apart from the user's model."""

import binascii

# y = Relu(x) on float32[1], IR version 6, opset 11.
RELU = binascii.unhexlify(
    "08063a330a0c0a0178120179220452656c751201675a0f0a0178120a0a080801"
    "12040a020801620f0a0179120a0a08080112040a02080142040a00100b"
)
