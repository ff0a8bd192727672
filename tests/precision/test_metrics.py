"""The measures of a task, on outputs whose answer is known."""

import numpy as np
import pytest

from opblame.errors import UsageError
from opblame.judge.metrics import metric_named, suggested

# x1, y1, x2, y2, score, class
SEEN = np.float32([[10, 10, 50, 50, 0.9, 0], [100, 20, 160, 90, 0.6, 2], [200, 200, 220, 230, 0.28, 1]])


def score(name, found, true, allow=0.1):
    return metric_named(name, allow, [true]).score([(found, true)])


def anchors(rows):
    """Each box twice, as neighbouring anchors give it, among background."""
    table = np.concatenate([np.random.default_rng(0).uniform(5, 300, (40, 4)), np.full((40, 3), 0.01)], 1)
    for place, row in enumerate(np.repeat(rows, 2, 0)):
        table[place, :4] = *(row[:2] + row[2:4]) / 2 + place % 2, *row[2:4] - row[:2]
        table[place, 4 + int(row[5])] = row[4] - 0.01 * (place % 2)
    return table.astype(np.float32)


def with_objectness(rows):
    table = anchors(rows)
    sure = table[:, 4:].max(1, keepdims=True)
    return {"y": np.concatenate([table[:, :4], sure, table[:, 4:] / sure], 1)[None]}


LAYOUTS = {
    "columns first": lambda rows: {"y": anchors(rows).T[None]},
    "objectness": with_objectness,
    "apart": lambda rows: {"scores": anchors(rows)[None, :, 4:], "boxes": anchors(rows)[None, :, :4]},
    "finished": lambda rows: {"y": rows[None]},
    "finished, with the picture's index": lambda rows: {"y": np.insert(rows[:, [0, 1, 2, 3, 5, 4]], 0, 0, 1)},
    "finished apart": lambda rows: {"boxes": rows[:, :4], "labels": np.int64(rows[:, 5]), "scores": rows[:, 4]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("row", "column", "by", "changed", "of"),
    [(0, 0, 2, 0, 3), (0, 2, 90, 2, 4), (1, 5, -1, 2, 4), (1, 4, -0.4, 1, 3), (2, 4, -0.06, 0, 3), (2, 4, -0.2, 1, 3)],
    ids=["nudged", "moved", "other class", "faded", "a tie at the threshold", "gone"],
)
def test_boxes_are_matched_in_each_layout(layout, row, column, by, changed, of):
    found = SEEN.copy()
    found[row, column] += by
    result = score("boxes", LAYOUTS[layout](found), true := LAYOUTS[layout](SEEN))
    assert (result.loss, result.decisions, suggested([true])) == (changed / of, of, "boxes")


def test_top1_counts_every_row_and_no_nan_is_right():
    true = np.float32([[3, 1, 0], [0, 2, 1], [5, 1, 0], [1, 0, 2]])
    found = np.float32([[3, 2, 0], [0, 1, 2], [np.nan] * 3, [1, 0, 9]])
    assert score("top1", {"y": found}, {"y": true}).loss == 0.5
    assert score("top1", {"y": found[..., None, None]}, {"y": true[..., None, None]}).loss == 0.5
    assert suggested([{"y": true}]) == "top1"


@pytest.mark.parametrize(
    "form",
    [
        lambda mask: mask[None, None] * 0.8 + 0.1,
        lambda mask: mask[None, ..., None] * 8 - 4,
        lambda mask: np.stack([1 - mask, mask])[None],
        lambda mask: np.stack([1 - mask, mask], -1)[None],
        lambda mask: np.int64(mask[None]),
    ],
)
def test_a_mask_loses_one_less_its_iou(form):
    true, found = np.zeros((2, 32, 48), np.float32)
    true[:8, :12], found[:8, 4:16] = 1, 1
    assert score("mask", {"y": form(found)}, {"y": form(true)}).loss == 0.5


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def f(found, true): return 1.0", "against itself"),
        ("def f(found): return 0", "two dicts"),
        ("def g(found, true): return 0", "no function f"),
        ("import nothing_of_the_kind", "fails with"),
    ],
)
def test_a_users_function_that_is_no_loss_is_explained(tmp_path, source, said):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(UsageError, match=said):
        score(f"{tmp_path / 'm.py'}:f", {"y": SEEN}, {"y": SEEN})


def test_nothing_is_suggested_for_texts_of_several_lengths():
    assert suggested([{"y": np.full((1, length, 64), 0.5, np.float32)} for length in (8, 9)]) is None


def test_a_users_counts_are_pooled(tmp_path):
    (tmp_path / "m.py").write_text("def f(found, true): return (found['y'] != true['y']).sum(), true['y'].size")
    pairs = [({"y": np.ones(1)}, {"y": np.zeros(1)}), ({"y": np.ones(3)}, {"y": np.ones(3)})]
    assert metric_named(f"{tmp_path / 'm.py'}:f", 0.1, []).score(pairs).loss == 0.25


@pytest.mark.parametrize(("name", "said"), [("top5", "no metric"), ("boxes", "does not fit"), ("mask", "does not fit")])
def test_a_metric_that_cannot_be_used_says_what_can(name, said):
    with pytest.raises(UsageError, match=f"{said}.*file.py:function"):
        metric_named(name, 0.1, [{"y": np.float32([[4, -1, 2]])}])
