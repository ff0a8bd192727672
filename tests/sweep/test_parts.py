"""Draws, conditions, patterns and packing, with no runtime."""

from itertools import islice, product

import numpy as np
import pytest
from support.networks import Network

from opblame.formats.onnx.draws.drawer import Drawer
from opblame.formats.onnx.draws.unspecified import is_unspecified
from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.draws import Recipe, Use
from opblame.sweep.conditions import learn
from opblame.sweep.ledger import Ledger
from opblame.sweep.matching import Matcher, part_of, traits_at
from opblame.sweep.packing import Odds, Waiting
from opblame.sweep.profile import Flaw, Profile, Row


def test_the_first_round_is_valid_and_begins_with_the_commonest_op():
    drawer = Drawer()
    recipes = [recipe for recipe in islice(drawer.plan([]), 500) if recipe.seed == 0]
    assert recipes[0].family == "Conv"
    assert [recipe.family for recipe in recipes if drawer.draw(recipe) is None] == []


def test_a_draw_is_seeded_and_a_change_alters_one_thing():
    drawer, recipe = Drawer(), Recipe("AveragePool", 0, 13)
    first = drawer.draw(recipe)
    assert drawer.draw(recipe).outline == first.outline
    (node,) = first.piece.graph.nodes
    others = filter(None, (drawer.draw(recipe._replace(changes=(other,))) for other in first.others))
    settings = [other.piece.graph.nodes[0].attributes for other in others]
    for name in ("ceil_mode", "count_include_pad"):
        assert {**node.attributes, name: 1 - node.attributes[name]} in settings


def test_a_condition_has_only_the_traits_that_matter():
    draws = [
        {"ceil_mode": ceil, "mode": mode, "size:channels of input 0": channels}
        for ceil, mode, channels in product((0, 1), "ab", (3, 64, 600, 2000))
    ]
    failing = [each for each in draws if each["ceil_mode"] and each["size:channels of input 0"] > 542]
    condition = learn(failing[-1], failing, [each for each in draws if each not in failing])
    assert sorted(map(str, condition)) == ["ceil_mode=1", "channels of input 0 from 600"]


def test_a_pattern_needs_its_links():
    pattern = [Use("Pad", [], [], {}), Use("AveragePool", [0], [], {})]
    model = [Use(op, reads, [], {}) for op, reads in (("Pad", []), ("Relu", [0]), ("AveragePool", [1]), ("Pad", [2]))]
    assert list(Matcher(model).places(pattern)) == []
    assert list(Matcher([*model, Use("AveragePool", [3], [], {})]).places(pattern)) == [(3, 4)]


def test_one_refusal_among_many_costs_few_loads():
    drawer, waiting, loads = Drawer(), Waiting(Odds()), 0
    waiting.add(draws := [drawer.draw(Recipe("Relu", seed, 13)) for seed in range(16)])
    while batch := waiting.earliest():
        loads, ran = loads + 1, draws[11] not in batch
        if ran or len(batch) == 1:
            waiting.remove(batch, ran=ran)
        else:
            waiting.suspect(batch, "no")
    assert loads <= 10


def test_a_draw_that_is_right_by_luck_adds_no_clause():
    draws = [{"mode": mode, "size:elements of input 0": size} for mode in "ab" for size in range(100, 140)]
    lucky, failing = draws[20], [*draws[:20], *draws[21:40]]
    assert list(map(str, learn(failing[0], failing, [lucky, *draws[40:]]))) == ["mode=a"]


def chain(*ops):
    return [Use(op, [place - 1] if place else [], [], {"opset": 17}) for place, op in enumerate(ops)]


def test_a_node_is_not_flagged_where_the_target_fuses_it_away():
    rows = [Row(Recipe("Erf", seed, 17), chain("Erf"), "wrong") for seed in range(9)]
    rows += [Row(Recipe("gelu", seed, 17), chain("Div", "Erf", "Add"), "right") for seed in range(4)]
    about = {"witness": rows[0].recipe, "places": (0,), "traits": {"opset": 17}}
    flaw = Flaw(pattern=[Use("Erf", [], [], {})], result="wrong", cause="kernel", **about)
    Ledger(Profile(target="", format="onnx", flaws=[flaw], rows=rows)).settle()
    assert (flaw.title, flaw.is_established) == ("Erf, in every draw, unless it is fused away", True)
    assert list(flaw.found_in(Matcher(chain("Div", "Erf", "Add", "Erf", "Add")))) == [(3,)]


def test_a_wrong_draw_that_was_never_confirmed_is_a_doubt():
    results = {"linear": "wrong", "nearest": "right"}
    rows = [
        Row(Recipe(mode, 0, 17), [Use("Resize", [], [], {"mode": mode})], result) for mode, result in results.items()
    ]
    (flaw,) = Ledger(Profile(target="", format="onnx", rows=rows)).suspected({"Resize"})
    assert (flaw.title, flaw.is_established) == ("Resize with mode=linear", False)


def test_a_pattern_that_fits_both_ways_round_is_told_apart_by_its_order():
    def residual(seed, read_again):
        convs = [{"context:output has several readers": place == read_again, "opset": 11 + seed} for place in (0, 1)]
        return [Use("Conv", [], [], convs[0]), Use("Conv", [], [0], convs[1]), Use("Add", [0, 1], [], {})]

    results = {0: "wrong", 1: "right", None: "right"}
    rows = [Row(Recipe(f"{at}", seed, 17), residual(seed, at), results[at]) for at in results for seed in range(9)]
    first, places = rows[0].outline, (0, 1, 2)
    about = {"witness": rows[0].recipe, "places": places, "traits": traits_at(first, places)}
    flaw = Flaw(pattern=part_of(first, places), result="wrong", cause="optimizer", **about)
    Ledger(Profile(target="", format="onnx", flaws=[flaw], rows=rows)).settle()
    assert (flaw.failing, flaw.sound) == (9, 0)
    assert sorted(map(str, flaw.condition)) == ["node 1: output has several readers", "the nodes are in that order"]


@pytest.mark.parametrize(
    ("op", "operands", "result", "is_open"),
    [
        ("Add", [np.int8([100, 1]), np.int8([100, 1])], np.int8([-56, 2]), True),
        ("Add", [np.int8([100, 1]), np.int8([-100, 1])], np.int8([0, 2]), False),
        ("ReduceMean", [np.int32([1, 2])], np.int32([1]), True),
        ("ReduceMean", [np.int32([1, 3])], np.int32([2]), False),
    ],
)
def test_integers_that_overflow_or_round_are_not_drawn(op, operands, result, is_open):
    network = Network(**dict(zip("ab", operands, strict=False)))
    network.add(op, *network.feeds)
    graph = OnnxGraph.from_proto(network.model())
    assert is_unspecified(graph, graph.nodes[0], {**network.feeds, "t0": result}) == is_open
