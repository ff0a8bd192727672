"""The parts of PyTorch's support that need no torch."""

import ast

import numpy as np
import pytest

from opblame.formats.torch.files import files_of
from opblame.formats.torch.rewrites.patch import source
from opblame.runtimes.torch.remote.layouts import placement, strides_for, window, written_through

BASE = np.arange(2 * 6 * 4 * 10, dtype=np.float32).reshape(2, 6, 4, 10)
VIEWS = {
    "channels last": lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
    "transposed": lambda x: x.swapaxes(2, 3),
    "with gaps": lambda x: x[..., ::2],
    "half the channels": lambda x: x[:, : x.shape[1] // 2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


def layout_of(view, offset=0):
    return {"shape": list(view.shape), "strides": [stride // 4 for stride in view.strides], "offset": offset}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strides_are_kept_and_carried_to_other_sizes(view):
    large, small = view(BASE), view(np.zeros((3, 4, 3, 6), np.float32))
    flat, offset, strides = placement(large.copy(), layout_of(large, 67))
    assert (offset, strides) == (3, layout_of(large)["strides"])
    np.testing.assert_array_equal(window(flat, offset, large.shape, strides), large)
    assert strides_for(layout_of(large), small.shape) == layout_of(small)["strides"]


def test_values_that_cannot_share_memory_are_laid_out_plainly():
    assert placement(BASE, layout_of(VIEWS["broadcast"](BASE))) is None


def test_a_write_shows_through_another_view():
    base = BASE.copy()
    old, written = base[:, :, 1], base[1, 2:4]
    before, layouts = old.copy(), (layout_of(old, 10), layout_of(written, 320))
    written *= -1
    np.testing.assert_array_equal(written_through(before, written, *layouts), old)


def test_only_what_the_model_names_is_sent(tmp_path):
    files = {"net.py": "from blocks import a\nload('best.pth')", "blocks/a.py": "open('sizes.json')", "best.pth": ""}
    files |= {"sizes.json": "{}"}
    others = {"train.py": "", "old.pth": "", ".env": "", "blocks/__pycache__/a.pyc": "", "load/photo.png": ""}
    for name, text in (files | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert files_of(tmp_path / "net.py").keys() == files.keys()


def test_a_patch_holds_only_what_it_calls():
    tree = ast.parse(source(["    wrap_module(model, 'a.b', contiguous)"]))
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    assert functions == ["module_at", "wrap_module", "each_tensor", "contiguous", "fresh", "apply"]
    assert [node.names[0].name for node in tree.body if isinstance(node, ast.Import)] == ["functools", "torch"]
