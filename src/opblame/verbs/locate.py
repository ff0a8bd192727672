"""The first stage of `diagnose`: find the nodes at fault. How depends on what the model was made from."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from opblame.boundary.export.check import check_export
from opblame.boundary.export.samples import load_export_samples
from opblame.boundary.export.source import original_format
from opblame.dossier import Dossier
from opblame.judge.replay import Replay
from opblame.model.load import Model, format_of, load_model, split_function
from opblame.model.plugins import format_named
from opblame.model.sealed import as_told_by, built_from
from opblame.model.trial import Piece
from opblame.samples.load import Sample, load_samples
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.original import Original, SameFormat
from opblame.search.sealed import Ruling, judge_built, judge_by_reference
from opblame.targets.connect import connect
from opblame.targets.stand_in import StandIns
from opblame.targets.target import Target
from opblame.verbs.searching import search_samples


def locate(dossier: Dossier, stack: ExitStack) -> Case | Ruling:
    request, clock = dossier.request, dossier.clock
    sealed = format_named(format_of(split_function(request.model)[0])).sealed  # a target can take minutes to start
    target = dossier.target = stack.enter_context(connect(request.target, clock, request.progress))
    reference = stack.enter_context(connect(request.reference, clock, request.progress)) if request.reference else None
    if sealed and request.original:
        return _Locating(dossier, stack, target, reference).built(request.original)
    if sealed and reference is not None:
        return _Locating(dossier, stack, target, reference).by_outputs(reference)
    if exported_from := original_format(request):
        if reference is not None and exported_from in reference.formats:  # it runs the original, and not the model
            return _Locating(dossier, stack, target, None).exported(home=reference)
        return _Locating(dossier, stack, target, reference).exported(home=None)
    return _Locating(dossier, stack, target, reference).as_written()


@dataclass
class _Locating:
    dossier: Dossier
    stack: ExitStack
    target: Target
    reference: Target | None

    def as_written(self) -> Case | Ruling:
        """With no original, or one in the model's own format."""
        request = self.dossier.request
        if isinstance(model := self._load(request.model), Ruling):
            return model
        samples = load_samples(request.inputs, model.inputs, model.first_reader)
        bench, pieces = self._prepare(model, samples)
        if request.original is None:
            return self._search(bench, samples, pieces, None)
        graph = load_model(request.original, request.outputs, self.target, self.reference).graph_for(pieces[0].feeds)
        replay = Replay(self.target, self.reference, bench.replay.stand_in, self.dossier.clock)
        return self._search(bench, samples, pieces, SameFormat(graph, replay))

    def exported(self, home: Target | None) -> Case | Ruling:
        """From another format. The export is checked first, and `home` is where the user wants the original run."""
        if isinstance(model := self._load(self.dossier.request.model), Ruling):
            return model
        samples = load_export_samples(self.dossier.request, model)
        bench, pieces = self._prepare(model, samples)
        checked = check_export(self.dossier, self.stack, model, samples, bench.replay, home)
        return checked if isinstance(checked, Ruling) else self._search(bench, samples, pieces, checked)

    def built(self, source: str) -> Case | Ruling:
        """A model that cannot be cut is judged by its outputs. If a fresh build is no better, that is searched."""
        request = self.dossier.request
        if isinstance(model := self._load(source), Ruling):
            return model
        samples = load_samples(request.inputs, model.inputs, model.first_reader)
        bench, pieces = self._prepare(model, samples)
        built = built_from(Path(request.model), pieces[0].graph)
        return judge_built(bench, built, pieces) or self._search(bench, samples, pieces, None)

    def by_outputs(self, reference: Target) -> Ruling:
        """A model that cannot be cut, with no original."""
        dossier, path = self.dossier, Path(self.dossier.request.model)
        for side in (self.target, reference):
            side.require_format(format_of(path))
        built = as_told_by(path, reference)
        samples = load_samples(dossier.request.inputs, built.inputs)
        dossier.introduce(self.target, reference)
        dossier.notes += dict.fromkeys(note for sample in samples for note in sample.notes)
        dossier.samples = len(samples)
        feeds = [sample.feeds for sample in samples]
        return judge_by_reference(self.target, reference, built, feeds, dossier.request.allow)

    def _load(self, path: str) -> Model | Ruling:
        model = load_model(path, self.dossier.request.outputs, self.target, self.reference)
        if not model.findings:
            return model
        self.dossier.introduce(self.target, self.reference)
        summary = f"{model.findings[0].summary} No op was judged."
        return Ruling("differs", summary, "Mend that, and run it again.", tuple(model.findings))

    def _prepare(self, model: Model, samples: list[Sample]) -> tuple[Bench, list[Piece]]:
        dossier, target, request = self.dossier, self.target, self.dossier.request
        pieces = [Piece(model.graph_for(sample.feeds), sample.feeds) for sample in samples]
        target.require_format(pieces[0].graph.format)
        dossier.introduce(target, self.reference)
        dossier.notes += [*model.notes, *dict.fromkeys(note for sample in samples for note in sample.notes)]
        dossier.samples = len(samples)
        replay = Replay(target, self.reference, StandIns(target, dossier.clock, self.stack), dossier.clock)
        return Bench(target, replay, request.runs or 1, request.progress, dossier.notes, request.allow), pieces

    def _search(
        self, bench: Bench, samples: list[Sample], pieces: list[Piece], original: Original | None
    ) -> Case | Ruling:
        return search_samples(self.dossier, self.target, self.reference, bench, samples, pieces, original)
