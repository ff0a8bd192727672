import numpy as np
import onnx.parser

import opblame
from opblame.formats.onnx.load import read

MODEL = """<ir_version: 8, opset_import: ["" : 17]> g (float[4] xQQ, bool c) => (float[4] yQQ) <float wQQ = {2}> {
    [aQQ] tQQ = Mul(xQQ, wQQ)
    [aRR] tRR = Neg(tQQ)
    yQQ = If(c) <then_branch = t () => (float[4] u) { u = Sub(tQQ, tRR) }, else_branch = e () => (float[4] v) {
        v = Abs(tRR) }>
}"""


def test_names_that_are_not_utf_8_are_spelled_out_and_stay_distinct(tmp_path):
    data = onnx.parser.parse_model(MODEL).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(data.replace(b"QQ", b"\xbe\xed").replace(b"RR", b"\xbe\xee"))
    assert [node.name for node in read(path).nodes[:2]] == [r"a\xbe\xed", r"a\xbe\xee"]
    feeds = {r"x\xbe\xed": np.float32([1, 2, 3, 4]), "c": np.array(True)}
    report = opblame.diagnose(path, inputs=feeds, target="onnxruntime", out=tmp_path / "out")
    assert report.verdict == "agrees"
    assert any(r"x\xbe\xed, y\xbe\xed" in note for note in report.notes)
