import numpy as np
import pytest

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.samples.load import load_samples


def made_up(used_by=None, **inputs):
    declared = [Input(name, np.dtype(dtype), shape) for name, (dtype, shape) in inputs.items()]
    (sample,) = load_samples([], declared, used_by or {})
    assert sample.generated
    assert "Real inputs find more" in sample.notes[0]
    return sample.feeds


def test_a_transformer_gets_ids_masks_and_consistent_lengths():
    feeds = made_up(
        input_ids=("int64", ("batch_size", "sequence_length")),
        token_type_ids=("int64", ("batch_size", "sequence_length")),
        attention_mask=("int64", ("batch_size", "past_length + sequence_length")),
        past=("float16", ("batch_size", 3, "past_length", 64)),
    )
    assert len(np.unique(feeds["input_ids"])) > 5
    assert not feeds["token_type_ids"].any()
    assert feeds["attention_mask"].all()
    assert feeds["attention_mask"].shape == (1, feeds["past"].shape[2] + feeds["input_ids"].shape[1])
    assert feeds["past"].shape[2] < 100


@pytest.mark.parametrize(
    "total", ["total_sequence_length", "past_sequence_length + 1", "past_sequence_length + sequence_length"]
)
@pytest.mark.parametrize("cached", [False, True])
def test_a_decoders_mask_covers_its_cache_and_its_tokens(total, cached):
    cache = {"past": ("float32", ("batch", 4, "past_sequence_length", 8))} if cached else {}
    feeds = made_up(input_ids=("int64", ("batch", "sequence_length")), mask=("int64", ("batch", total)), **cache)
    assert feeds["mask"].shape[1] == feeds["input_ids"].shape[1] + (feeds["past"].shape[2] if cached else 0)


def test_a_detector_gets_a_picture_and_its_size():
    feeds = made_up(images=("float32", (None, 3, None, None)), image_shape=("float32", (None, 2)))
    assert feeds["images"].shape == (1, 3, 224, 224)
    assert 0 <= feeds["images"].min() < feeds["images"].max() <= 1
    assert feeds["image_shape"].tolist() == [[224, 224]]


def test_values_suit_their_first_consumer_and_repeat():
    inputs = {"a": ("float32", (50,)), "b": ("int32", (50,)), "c": ("int32", (50,)), "s": ("float32", ())}
    feeds, again = (made_up({"a": "Log", "b": "Gather", "c": "Div"}, **inputs) for _ in range(2))
    assert feeds["a"].min() > 0
    assert set(feeds["b"]) == {0, 1}
    assert feeds["c"].all()
    assert feeds["s"].shape == ()
    assert all(np.array_equal(feeds[name], again[name]) for name in inputs)


@pytest.mark.parametrize(("shape", "message"), [(None, "Give a sample with --inputs"), ((10**6, 10**6), "limit")])
def test_what_cannot_be_made_up_is_refused(shape, message):
    with pytest.raises(UsageError, match=message):
        made_up(x=("float32", shape))
