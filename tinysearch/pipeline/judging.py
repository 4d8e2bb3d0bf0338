"""What each stage has left is offered to the judge, and the best that measures within the limits ships."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from tinysearch.architectures import WORDS, Architecture, Precision
from tinysearch.architectures.architecture import LEAST_LENGTH, NO_ENCODER
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, InputError
from tinysearch.graph.builder import fits_in_a_file
from tinysearch.graph.ngrams import Ngrams
from tinysearch.graph.words import WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say, warn
from tinysearch.results import Considered, Request
from tinysearch.study.budget import OPEN, TIMING_SECONDS, Budget, PricedSpace
from tinysearch.study.cascade import can_cascade, vouched_share
from tinysearch.study.judge import LEAST_SCORE, first_unbeaten
from tinysearch.study.limits import Limits, Measured, TooSlowError
from tinysearch.study.ngrams import stored_ngrams
from tinysearch.study.second_stage import can_defer_to_whole, whole_outputs
from tinysearch.study.shippable import NGRAMS, UNCUT, Shippable
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.supernet.word_storage import bits_that_fit, smallest_harmless, stored_in
from tinysearch.training.accelerator import return_freed_memory

LARGE_DROP = 0.05
_MOST_RESIZINGS, _SHORTENING = 3, 0.97
_SHORTENED, _DEFERRING_LESS = "shortened", "deferring less"


@dataclass(frozen=True)
class Wishes:
    """What the user has settled about the model that ships."""

    words: WordStorage | None = None
    has_exact_words: bool = False
    # Whether the model may be more than one encoder, by n-grams or a second stage.
    may_add_parts: bool = True
    has_threshold: bool = False
    # What an earlier export shipped because a better model was too slow, and the tokens that it reads.
    fallback: tuple[Considered, int] | None = None


@dataclass(frozen=True)
class Verdict:
    """The model that ships. It `is_repeated` if it is an earlier export's fallback, and so had no rivals."""

    winner: Shippable
    measured: Measured
    considered: tuple[Considered, ...]
    is_repeated: bool


@dataclass
class Judging:
    """The models on offer for one budget, cheapest first, and the times of those that have been measured."""

    loaded: LoadedSupernet
    architecture: Architecture
    limits: Limits
    wishes: Wishes
    _offers: list[Shippable] = field(default_factory=list)
    _unfit: set[Shippable] = field(default_factory=set)
    _times: dict[Shippable, float] = field(default_factory=dict)

    def decide(self) -> Verdict:
        """Measure the best model on offer, and the next best for as long as none keeps to the limits."""
        if self.wishes.fallback:
            self._offer_again(*self.wishes.fallback)
        else:
            self._offer_all()
        resizings = 0
        while True:
            left = [each for each in self._offers if each not in self._unfit]
            foreseen = [each.foreseen for each in left if each.foreseen]
            best = left[first_unbeaten(foreseen if len(foreseen) == len(left) else [each.marks for each in left])]
            try:
                measured = self.limits.measure(winner := self._with_words(best))
            except TooSlowError as error:
                self._times[best] = error.ms
                self._unfit |= {each for each in left if _is_no_faster(each, best)}
                is_searched = best.precision == self._precision or not best.has_encoder
                may_resize = self.limits.may_resize or best.second_work
                if is_searched and may_resize and (resizings := resizings + 1) <= _MOST_RESIZINGS:
                    self._offer_smaller(best, error)
                # Without labels to judge by, nothing shows whether either part would do without the other.
                has_parts = best.second_work or (best.ngrams and self._has_labels)
                is_refused = is_searched and not (has_parts or self.limits.may_resize)
                if is_refused or self._unfit.issuperset(self._offers):
                    raise
            else:
                first = measured.devices[0]
                if first.measured_ms:
                    self._times[best] = first.request_ms or first.measured_ms
                return Verdict(winner, measured, tuple(self._considered(best)), bool(self.wishes.fallback))

    def _offer_all(self) -> None:
        loaded, search = self.loaded, self.limits.search
        if self._ngrams and isinstance(loaded, TaskSupernet) and search and search.ngram_length:
            self._offers.append(Shippable.of_ngrams(loaded, self._ngrams, self._vouched_for(search.ngram_length)))
        if self.architecture == NO_ENCODER:
            if not self._offers:
                raise InputError(
                    "The search left no encoder, and n-grams alone cannot serve --format hf, or a threshold with few "
                    "labels. Search again with more --time, or with --students same."
                )
            return
        subnet, is_trained = self._weights
        record = loaded.supernet.subnet(self.architecture, loaded.vocab_size)
        own = self._offer(self._name(is_trained and bool(record and record.result.steps)), subnet)
        is_vouched_for = is_trained and search and search.max_drop is not None and not search.budget_ms
        # A search for the fastest model within --max-drop vouched only for the inherited weights.
        if search and is_vouched_for and own.marks.whole.score < loaded.teacher_score("valid") - (search.max_drop or 0):
            say("Further training left the model past --max-drop on validation rows, so it is not used.")
            self._unfit.add(own)
            own = self._offer(
                self._name(False), subnet := loaded.inherited(self.architecture).extract(self.architecture)
            )
        if self._second_work:
            self._offers.append(own.with_second_stage(self.limits.fleet.dialect, self._second_work))
        elif own.precision == "int8" and fits_in_a_file(subnet.spec, self.architecture, "fp32"):
            is_teacher = own.name == UNCUT and not (loaded.supernet.student.other_teacher or is_trained)
            known = (
                record.result.score if record and is_trained else loaded.teacher_score("valid") if is_teacher else None
            )
            self._offer_exact(own, subnet, known)
        if search and search.budget == OPEN and self.architecture != (whole := loaded.supernet.space.largest):
            # The others must hold their own against the best, and not only against each other.
            self._offer(UNCUT, loaded.inherited(whole).extract(whole, shares_words=True))

    def _offer_again(self, earlier: Considered, max_length: int) -> None:
        """Offer only what shipped before, so that a repeat does not hang on the machine's speed at this moment."""
        if earlier.name == _DEFERRING_LESS and self._ngrams:
            self._offer(_DEFERRING_LESS, self._weights[0], earlier.precision, max_length, earlier.deferred or 0.0)
        elif (
            earlier.name in (NGRAMS, _SHORTENED) and (self._ngrams or self.architecture != NO_ENCODER)
        ) or earlier.arch.layers != self.architecture.layers:
            self._offer_resized(earlier.arch, max_length)
        else:
            self._offer_all()
        wanted = earlier.arch.layers, earlier.precision, earlier.ngrams
        same = [
            each for each in self._offers if (each.architecture.layers, each.precision, bool(each.ngrams)) == wanted
        ]
        self._offers = same or self._offers
        if self._second_work:
            cut, dialect = self._offers[0], self.limits.fleet.dialect
            again = cut.with_second_stage(dialect, self._second_work, earlier.deferred) if earlier.deferred else cut
            self._offers = [again]

    def _offer(
        self, name: str, subnet: Encoder, precision: Precision | None = None, reach: int = 0, most_rows: float = 1.0
    ) -> Shippable:
        """Offer an encoder by itself and beside the n-grams, which defer at most `most_rows`, and give the former."""
        own = Shippable.of(name, self.loaded, subnet, precision or self._precision, self.limits.fleet)
        ngrams = self._ngrams if self._ngrams and self.limits.has_room(own, self._ngrams) else None
        if ngrams is None:
            self._offers.append(own)
            return own
        assert isinstance(self.loaded, TaskSupernet)
        deferred = vouched_share(self._request.deferred, len(self.loaded.validation))
        reach = reach or self._vouched_for(self._request.max_length)
        # A threshold on probabilities needs the best ones that there are, even for a row whose class is sure.
        may_defer = can_cascade(self.loaded, self.limits.fleet) and (deferred < 1 or not self.wishes.has_threshold)
        blended = own.with_ngrams(ngrams, reach, deferred if may_defer else None, most_rows)
        # Agreement with the teacher cannot show what n-grams add to it, so with few labels they are always added.
        alone = [own] if self._has_labels and not (blended.gate and min(deferred, most_rows) < 1) else []
        self._offers += [blended, *alone] if blended.gate else [*alone, blended]
        return own

    def _offer_exact(self, rounded: Shippable, subnet: Encoder, known_score: float | None) -> None:
        """Offer the same weights in fp32 if that fits. If not, refuse an int8 that has broken them, or warn of it."""
        may_choose = "fp32" in self.limits.fleet.precisions
        if may_choose and self.limits.would_fit(rounded.spec, self.architecture, "fp32"):
            self._offer(rounded.name, subnet, "fp32")
            return
        # A training has scored these weights unrounded already, which spares a slow pass unless int8 seems to harm.
        if known_score is not None and rounded.marks.whole.score >= known_score - 2 * LEAST_SCORE:
            return
        exact = Shippable.of(rounded.name, self.loaded, subnet, "fp32", self.limits.fleet)
        ours, theirs = rounded.marks.whole.score, exact.marks.whole.score
        scores = f"On validation rows these weights score {ours:.3f} in int8 and {theirs:.3f} in fp32"
        if may_choose and not self._ngrams and ours < theirs - LARGE_DROP:
            raise BudgetError(
                f"{scores}, and fp32 is over the budget, so nothing was exported. Run `tinysearch train` and `search` "
                "again, or give --precision int8 to accept the loss."
            )
        if ours < theirs and exact.marks.beats(rounded.marks):
            warn(f"{scores}. To avoid that loss, search with --precision fp32.")

    def _offer_smaller(self, slow: Shippable, error: TooSlowError) -> None:
        """Offer one that defers or reads less, which keeps what it has learnt, or else a smaller refit."""
        loaded, fleet, search, shape = self.loaded, self.limits.fleet, self.limits.search, slow.architecture
        assert search
        share = 1 / error.excess / error.margin
        say(f"The best model measures {error.excess:.2f} times its budget, so the judge chooses again.")
        if slow.second_work:
            alone_ms, ms = (
                self.limits.predicted_ms(slow.spec, shape, slow.precision, at) for at in (0, slow.second_work)
            )
            assert ms and alone_ms
            if (work := slow.second_work * (share * ms - alone_ms) / (ms - alone_ms)) > 0:
                self._offers.append(slow.with_second_stage(fleet.dialect, work))
        elif rows := self._fewer_rows(slow, share * error.ms, error.ms):
            self._offer(_DEFERRING_LESS, self._weights[0], slow.precision, slow.max_length, rows)
        elif fleet.workload and fleet.workload.may_read_less:
            self._offer_resized(*self._shortened(slow, share))
        elif shape.layers and loaded.supernet.student.can_be_refitted and not shape.is_evolved:
            priced, budget = (
                PricedSpace(loaded.spec, loaded.supernet.space, fleet, self.limits.max_bytes),
                Budget.of(search, fleet),
            )
            budget = replace(budget, ms=share * priced.promise(shape, self._precision, budget))
            self._offer_resized(
                priced.fill(priced.space.recipe_of(shape), self._precision, budget).arch, slow.max_length
            )

    def _fewer_rows(self, slow: Shippable, wanted_ms: float, ms: float) -> float | None:
        """Give the share of rows to defer for a mean of `wanted_ms`, if that alone can bring it down from `ms`.

        The rows that the encoder then gives up are those of least doubt, which costs less than every text's end.
        """
        if not (slow.gate and self._request.percentile == "mean" and wanted_ms > self._request.outside_ms):
            return None
        return slow.gate.rows * (wanted_ms - self._request.outside_ms) / (ms - self._request.outside_ms)

    def _shortened(self, slow: Shippable, share: float) -> tuple[Architecture, int]:
        """Give the shape and the tokens to read that are predicted to take this share of a model's time.

        Whichever takes longer, the encoder or the rest of the request, reads less, a step at a time.
        """
        shape, searched, reach, workload = slow.architecture, self._request, slow.max_length, self.limits.fleet.workload
        assert workload
        # Another device times the graph at one length, and would not see a saving on the texts beyond that.
        longest, is_here = workload.tokens_that_count, self.limits.fleet.is_here
        length = max(int(min(shape.length or reach, longest if is_here else workload.shape[0])), LEAST_LENGTH)

        def parts_ms() -> tuple[float, float]:
            priced = replace(shape, length=max(workload.tokens_read(length), LEAST_LENGTH) if is_here else length)
            ms = slow.has_encoder and self.limits.predicted_ms(slow.spec, priced, slow.precision)
            read = min(reach, longest) / min(searched.max_length, longest)
            return ms - searched.outside_ms if ms else 0.0, read * searched.outside_ms

        most_ms = share * sum(parts_ms())
        while sum(parts := parts_ms()) > most_ms and reach > LEAST_LENGTH:
            if parts[0] > parts[1] and length > LEAST_LENGTH:
                length = max(int(_SHORTENING * length), LEAST_LENGTH)
            else:
                reach = max(int(_SHORTENING * reach), LEAST_LENGTH)
                length = min(length, reach)
        return replace(shape, length=length) if slow.has_encoder else shape, reach

    def _offer_resized(self, shape: Architecture, max_length: int) -> None:
        loaded = self.loaded
        if NO_ENCODER in (shape, self.architecture) and self._ngrams and isinstance(loaded, TaskSupernet):
            self._offers.insert(0, Shippable.of_ngrams(loaded, self._ngrams, max_length))
        elif shape == NO_ENCODER or shape.layers == self.architecture.layers:
            shape = self.architecture if shape == NO_ENCODER else shape
            self._offer(_SHORTENED, replace(self._weights[0], architecture=shape), reach=max_length)
        else:
            self._offer("refitted", loaded.refitted(shape), reach=max_length)

    def _name(self, is_trained: bool) -> str:
        if is_trained:
            return "trained further"
        if self.architecture == self.loaded.supernet.student.shape.architecture:
            return UNCUT
        return "refitted" if self.loaded.solves and self.loaded.can_refit(self.architecture) else "inherited"

    @cached_property
    def _weights(self) -> tuple[Encoder, bool]:
        # A multilingual model's words take 400 MB, twice over while they are read.
        return_freed_memory()
        subnet, is_trained = self.loaded.best_weights(self.architecture)
        if subnet.weights[WORDS].equal(frozen := self.loaded.pretrained.weights[WORDS]):
            subnet = replace(subnet, weights=subnet.weights | {WORDS: frozen})
        return subnet, is_trained

    def _with_words(self, model: Shippable) -> Shippable:
        """Store its word embeddings as stated, or else in as few bits as do no harm."""
        if not model.has_encoder:
            return model
        limit, search = self.limits.max_bytes, self.limits.search
        most = bits_that_fit(
            model.shipped, model.precision, limit and limit - (model.ngrams.size_bytes if model.ngrams else 0)
        )
        # The user's own model keeps its outputs, and --max-drop was checked with exact words.
        is_exact = model.temperature is None or self.wishes.has_exact_words or (search and search.max_drop is not None)
        # Fewer bits would move a cut's doubts across its gate, and save little beside the whole model.
        if self.wishes.words or is_exact or model.second_work:
            return replace(model, words=self.wishes.words or stored_in(self.loaded, most))
        if WordStorage(most).is_packed or self.limits.would_fit(
            model.spec, model.architecture, model.precision, packed=True
        ):
            return replace(model, words=smallest_harmless(self.loaded, model.subnet, most))
        # Unpacking would use up the room that the search kept for the machine's slow spells.
        return replace(model, words=WordStorage(most))

    @cached_property
    def _precision(self) -> Precision:
        """The precision that was stated or searched, or else the faster."""
        fleet, shape = self.limits.fleet, (self.loaded.spec, self.architecture)
        if not fits_in_a_file(*shape, "fp32"):
            return "int8" if "int8" in fleet.precisions else "fp32"
        if len(fleet.precisions) == 1:
            return fleet.precisions[0]
        if self.limits.search:
            return self.limits.search.precision
        both = tuple[Precision, ...](("int8", "fp32"))
        times = ([target.measure(*shape, each, fleet.dialect, TIMING_SECONDS)[1] for each in both] for target in fleet)
        return "int8" if all(rounded < exact for rounded, exact in times) else "fp32"

    @cached_property
    def _ngrams(self) -> Ngrams | None:
        search, loaded = self.limits.search, self.loaded
        # With few labels, a threshold is set by the teacher's probabilities, which n-grams would change.
        is_wanted = self.wishes.may_add_parts and (self._has_labels or not self.wishes.has_threshold)
        if search and search.ngram_length and is_wanted and isinstance(loaded, TaskSupernet):
            return stored_ngrams(loaded, search.max_size_bytes, Allowance())
        return None

    @property
    def _has_labels(self) -> bool:
        return isinstance(self.loaded, TaskSupernet) and bool(self.loaded.rows.valid.labels)

    @property
    def _request(self) -> Request:
        assert self.limits.search and self.limits.search.devices[0].request
        return self.limits.search.devices[0].request

    @cached_property
    def _second_work(self) -> float:
        """The share of the text that the search left for the whole model, if this export can hold a second stage."""
        request = self.limits.search.devices[0].request if self.limits.search else None
        work = request.second_work if request else 0.0
        if work and not (self.wishes.may_add_parts and can_defer_to_whole(self.limits.fleet)):
            raise InputError(
                "The search chose a small cut that defers to the whole model, which an export with these options "
                "cannot do. Search again with --students same, or export without them."
            )
        return vouched_share(work, len(self.loaded.judge.validation_tokens))

    def _vouched_for(self, length: int) -> int:
        """Another device times the graph only at the encoder's length, so for one of those, n-grams do not read on."""
        return length if self.limits.fleet.is_here else min(length, self.loaded.supernet.student.max_length)

    def _considered(self, winner: Shippable) -> Iterator[Considered]:
        """Describe every offer, the race's losers, and the uncut model in each precision in which it was none."""
        for each in self._offers:
            shape = each.spec, each.architecture, each.precision
            ms = self._times.get(each) or self.limits.predicted_ms(*shape, each.second_work)
            parts = each.name, each.architecture, each.precision, bool(each.ngrams), ms, each in self._times
            verdict = each.marks.whole.score, each not in self._unfit, each is winner
            yield Considered(*parts, *verdict, each.deferred, each.foreseen.whole.score if each.foreseen else None)
        for entrant in self.limits.search.race[1:] if self.limits.search else ():
            ms = self.limits.predicted_ms(self.loaded.spec, entrant.arch, entrant.precision)
            name = f"{entrant.student}, which lost the race"
            yield Considered(name, entrant.arch, entrant.precision, False, ms, False, entrant.scores[-1], True)
        lead = self.loaded.supernet.lead
        reading_all = (each for each in self._offers if each.architecture.length in (None, lead.student.max_length))
        offered = {(replace(each.architecture, length=None), each.precision) for each in reading_all}
        spec, whole, alone = lead.student.spec, lead.student.shape.architecture, self.limits.without_cascade()
        for precision in self.limits.fleet.precisions if self.limits.search else ():
            if (whole, precision) not in offered:
                is_teacher = precision == "fp32" and not (lead.student.other_teacher or lead.student.is_general)
                score = self.loaded.teacher_score("valid") if is_teacher else None
                if self._second_work and isinstance(self.loaded, TaskSupernet) and precision == self._precision:
                    windows = whole_outputs(self.loaded, precision, self.limits.fleet.dialect)
                    score = self.loaded.validation.assess(windows).score
                ms, fits = alone.predicted_ms(spec, whole, precision), alone.would_fit(spec, whole, precision)
                yield Considered(UNCUT, whole, precision, False, ms, False, score, fits)


def _is_no_faster(model: Shippable, other: Shippable) -> bool:
    """Say whether a model has the other's encoder, and does at least as much beside it."""
    is_alike = (model.architecture, model.precision) == (other.architecture, other.precision)
    reads_as_much = model.max_length >= other.max_length and model.second_work >= other.second_work
    return is_alike and reads_as_much and bool(model.ngrams or not other.ngrams)
