"""The first stage of `diagnose`: find the nodes at fault. How depends on what the model was made from."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opblame.boundary.export.check import open_export
from opblame.boundary.export.samples import load_export_samples
from opblame.boundary.export.source import original_format
from opblame.dossier import Dossier
from opblame.judge.replay import Replay
from opblame.model.load import Model, format_of, load_model, split_function
from opblame.model.plugins import format_named
from opblame.model.sealed import as_told_by, built_from
from opblame.model.trial import Piece
from opblame.samples.load import Sample, load_samples
from opblame.samples.opening import samples_for
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.original import Original, SameFormat
from opblame.search.sealed import Ruling, judge_built, judge_by_reference
from opblame.search.steps.oracles import Renaming
from opblame.targets.stand_in import StandIns
from opblame.targets.target import Target
from opblame.verbs.searching import search_samples
from opblame.verbs.stepping import step_through


def locate(dossier: Dossier, stack: ExitStack, target: Target, reference: Target | None) -> Case | Ruling:
    request = dossier.request
    sealed = format_named(format_of(split_function(request.model)[0])).sealed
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
        samples = samples_for(request, model, self.target)
        bench, pieces = self._prepare(model, samples)
        source = (
            load_model(request.original, request.outputs, self.target, self.reference) if request.original else None
        )
        replay = Replay(self.target, self.reference, bench.replay.stand_in, self.dossier.clock)

        def search(samples: list[Sample], pieces: list[Piece]) -> Case | Ruling:
            original = SameFormat(source.graph_for(pieces[0].feeds), replay) if source else None
            return self._search(bench, samples, pieces, original)

        if request.steps is None:
            return search(samples, pieces)
        first, alone = pieces[0], partial(self._search, bench, original=None)
        oracle = Renaming.of(source.graph_for(first.feeds), first.graph, replay) if source else None
        return step_through(self.dossier, bench, model, samples, first.graph, search, alone, oracle)

    def exported(self, home: Target | None) -> Case | Ruling:
        """From another format. The export is checked first, and `home` is where the user wants the original run."""
        if isinstance(model := self._load(self.dossier.request.model), Ruling):
            return model
        samples = load_export_samples(self.dossier.request, model, self.target)
        bench, pieces = self._prepare(model, samples)
        if isinstance(export := open_export(self.dossier, self.stack, model, bench.replay, home), Ruling):
            return export

        def search(samples: list[Sample], pieces: list[Piece]) -> Case | Ruling:
            checked = export.check(samples)
            return checked if isinstance(checked, Ruling) else self._search(bench, samples, pieces, checked)

        if self.dossier.request.steps is None:
            return search(samples, pieces)
        if isinstance(oracle := export.oracle(pieces[0]), Ruling):
            self.dossier.first_bad_step = 1 if oracle.findings else None
            return oracle
        alone = partial(self._search, bench, original=None)
        return step_through(self.dossier, bench, model, samples, pieces[0].graph, search, alone, oracle)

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
        pieces = [
            Piece(model.graph_for(sample.feeds), sample.feeds) for sample in samples[: 1 if request.steps else None]
        ]
        if model.variables is not None and request.steps is None:
            dossier.notes.append("The model has variables, which were reset before each run. --steps N keeps them.")
        target.require_format(pieces[0].graph.format)
        if self.reference is not None and self.reference.converts(pieces[0].graph.format):
            self.reference.require_format(pieces[0].graph.format)
        dossier.introduce(target, self.reference)
        dossier.notes += [*model.notes, *dict.fromkeys(note for sample in samples for note in sample.notes)]
        dossier.samples = len(samples)
        replay = Replay(target, self.reference, StandIns(target, dossier.clock, self.stack), dossier.clock)
        return Bench(target, replay, request.runs or 1, request.progress, dossier.notes, request.allow), pieces

    def _search(
        self, bench: Bench, samples: list[Sample], pieces: list[Piece], original: Original | None
    ) -> Case | Ruling:
        return search_samples(self.dossier, self.target, self.reference, bench, samples, pieces, original)
