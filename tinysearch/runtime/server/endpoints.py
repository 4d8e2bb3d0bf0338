"""From a request's body to its answer. Each request runs alone, so no other can move its scores."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ..arrays import Floats, Outputs, Texts, sigmoid
from ..decoders import ScoreDecoder, VectorDecoder
from ..errors import InputError, first_few
from ..model import Model
from ..predictions import Answer, AnyPrediction, Labels, Prediction, Score, Spans
from .requests import Body, Embed, OpenAIEmbed, Predict, RequestError, Rerank, Similarity, Tokenize, Vectors

_WINDOWS_FOR_EACH_ROW = 4
_PAIR_KEYS = (("question", "context"), ("text", "text_pair"))


@dataclass(frozen=True)
class Endpoints:
    model: Model
    max_rows: int

    @property
    def name(self) -> str:
        return self.model.folder.path.absolute().name

    @property
    def embeds(self) -> bool:
        return isinstance(self.model.decoder, VectorDecoder)

    @property
    def reranks(self) -> bool:
        return len(self.model.folder.text_columns) == 2 and isinstance(self.model.decoder, ScoreDecoder)

    def predict(self, body: Any, *, as_pipeline: bool = False) -> Any:
        """A pipeline gives a list of classes for each row, even for one."""
        self._require(not self.embeds, "/embed")
        request = Predict.of(body)
        rows, is_batch = self._rows(request.inputs)
        top = request.parameters.top_k if request.parameters else None
        if self.model.decoder.reads_tokens and (request.raw_scores or (top or 1) > 1):
            raise InputError("This model gives its best spans, with probabilities. Leave out `top_k` and `raw_scores`.")
        outputs = self._run(rows, request)[0]
        decoded = self.model.decoder.decode(rows, outputs)
        answers = [
            self._shaped(each, logits if request.raw_scores else None, top)
            for each, logits in zip(decoded, outputs, strict=True)
        ]
        is_nested = is_batch or (as_pipeline and not isinstance(decoded[0], Spans | Answer))
        return answers if is_nested else answers[0]

    def root(self, body: Any) -> Any:
        fields = body if isinstance(body, dict) else {}
        if self.reranks and "query" in fields:
            return self.rerank(body)
        if self.embeds and isinstance(fields.get("inputs"), dict):
            return self.similarity(body)
        return self.embed(body) if self.embeds else self.predict(body, as_pipeline=True)

    def rerank(self, body: Any) -> Any:
        self._require(self.reranks, "/embed" if self.embeds else "/predict")
        request = Rerank.of(body)
        logits = self._run(self.model.as_rows([(request.query, text) for text in request.texts]), request)[0][:, 0]
        scores = (logits if request.raw_scores else sigmoid(logits)).tolist()
        return [
            {"index": at, "score": scores[at]} | ({"text": request.texts[at]} if request.return_text else {})
            for at in np.argsort(-logits, kind="stable")[: request.top_n].tolist()
        ]

    def embed(self, body: Any) -> Any:
        self._require(self.embeds, "/predict")
        request = Embed.of(body)
        return self._vectors(request.inputs, request)[0].tolist()

    def similarity(self, body: Any) -> Any:
        self._require(self.embeds, "/predict")
        request = Similarity.of(body)
        texts, options = [request.inputs.source_sentence, *request.inputs.sentences], request.parameters or Vectors()
        vectors = self._vectors(texts, options.model_copy(update={"normalize": True}))[0]
        return (vectors[1:] @ vectors[0]).tolist()

    def tokenize(self, body: Any) -> Any:
        """Give each text's tokens, uncut. As in text-embeddings-inference, their places count bytes."""
        request, splitter = Tokenize.of(body), self.model.splitter
        prefix = self._prompt(request.prompt_name)
        texts = [prefix + each for each in ([request.inputs] if isinstance(request.inputs, str) else request.inputs)]
        self._require_few_rows(len(texts))
        self.model.require_few_tokens(texts, self.max_rows)

        def tokens(text: str) -> Iterator[dict[str, Any]]:
            before = [0, *accumulate(len(each.encode()) for each in text)]
            for owner, specials, _ in splitter.templates[0]:
                for token in specials if request.add_special_tokens else ():
                    yield {"id": token, "text": splitter.name_of(token), "special": True, "start": None, "stop": None}
                for token, spelt, place in splitter.spelt(text) if owner >= 0 else ():
                    start, stop = (before[place[0]], before[place[1]]) if place else (None, None)
                    yield {"id": token, "text": spelt, "special": False, "start": start, "stop": stop}

        return [list(tokens(text)) for text in texts]

    def models(self) -> dict[str, Any]:
        return {"object": "list", "data": [{"id": self.name, "object": "model", "created": 0, "owned_by": "user"}]}

    def openai_embeddings(self, body: Any) -> Any:
        self._require(self.embeds, "/predict")
        request = OpenAIEmbed.of(body)
        vectors, tokens = self._vectors(request.input, request)
        packs = request.encoding_format == "base64"
        written = [base64.b64encode(each.astype("<f4")).decode() if packs else each.tolist() for each in vectors]
        return {
            "object": "list",
            "data": [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(written)],
            "model": self.name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def info(self) -> dict[str, Any]:
        folder = self.model.folder
        names = folder.goal.classes or ("score",)
        labels = {"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}}
        pooling = {"pooling": {"first": "cls"}.get(folder.pooling, folder.pooling)}
        return {
            "model_id": self.name,
            "model_sha": folder.identity,
            "model_dtype": {"fp32": "float32"}.get(folder.precision, folder.precision),
            "model_type": {"embedding": pooling}
            if self.embeds
            else {"reranker" if self.reranks else "classifier": labels},
            "task": folder.goal.task,
            "max_input_length": folder.max_length,
            "max_batch_tokens": folder.max_length * folder.batch,
            "max_batch_requests": 1,
            "max_client_batch_size": self.max_rows,
            "auto_truncate": True,
            "version": folder.version,
        }

    def _require(self, suits: bool, other_path: str) -> None:
        if not suits:
            raise RequestError(424, f"This model is for {self.model.folder.goal.task}. Use {other_path}.")

    def _rows(self, inputs: Any) -> tuple[Texts, bool]:
        """And whether they came as a batch. To a model of pairs, a list of two texts is one row."""
        is_pair = len(self.model.folder.text_columns) == 2
        if inputs == []:
            raise InputError("`inputs` is empty. Give at least one text.")
        is_row = (
            isinstance(inputs, list) and all(isinstance(each, str) for each in inputs) and (is_pair or not inputs[1:])
        )
        is_batch = isinstance(inputs, list) and not is_row

        def row(each: Any) -> Any:
            keys = next((keys for keys in _PAIR_KEYS if isinstance(each, dict) and each.keys() >= {*keys}), None)
            return [each[key] for key in keys] if keys and is_pair else [each] if isinstance(each, str) else each

        return self.model.as_rows(list(map(row, inputs if is_batch else [inputs]))), is_batch

    def _require_few_rows(self, count: int) -> None:
        if count > self.max_rows:
            raise RequestError(
                413, f"There are {count:,} rows, and the limit is {self.max_rows:,}. Send fewer, or raise --max-rows."
            )

    def _run(self, rows: Texts, request: Body) -> tuple[Outputs, int]:
        """The outputs, and the number of tokens that were read."""
        self._require_few_rows(len(rows))
        if (request.truncation_direction or self.model.splitter.cut_end).lower() != self.model.splitter.cut_end:
            raise InputError(
                f"This model cuts long text on the {self.model.splitter.cut_end}. Leave out `truncation_direction`."
            )
        outputs, windows = self.model.run(rows, most_windows=_WINDOWS_FOR_EACH_ROW * self.max_rows)
        if windows.rows_cut and request.truncate is False:
            limit = self.model.folder.max_length
            raise RequestError(413, f"A text has more than {limit} tokens. Shorten it, or leave out `truncate`.")
        return outputs, int(windows.lengths.sum())

    def _prompt(self, name: str | None) -> str:
        """Clients of these protocols add their own prefixes, so only one that is named or the default is added."""
        spec = self.model.folder.goal
        prompts: dict[str, str] = spec.embedder_settings.get("prompts", {}) | spec.prefixes
        prompts |= {"document": prompts["passage"]} if "passage" in prompts else {}
        if name not in (None, *prompts):
            raise InputError(f"There is no prompt {name!r}. The model has {first_few([*prompts]) or 'none'}.")
        return prompts.get(name or spec.embedder_settings.get("default_prompt_name", ""), "")

    def _vectors(self, texts: str | list[str], request: Vectors) -> tuple[Floats, int]:
        prefix = self._prompt(request.prompt_name)
        vectors, tokens = self._run([(prefix + text,) for (text,) in self.model.as_rows(texts)], request)
        if (request.dimensions or 0) > vectors.shape[1]:
            raise InputError(f"The vectors have {vectors.shape[1]} dimensions. Ask for no more.")
        vectors = vectors[:, : request.dimensions]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12) if request.normalize else 1
        return np.asarray(vectors / lengths), tokens

    def _shaped(self, answer: AnyPrediction, logits: Floats | None, top: int | None) -> Any:
        spec = self.model.folder.goal
        match answer:
            case Spans(spans):
                return [
                    {
                        "entity_group": each.label,
                        "score": each.score,
                        "word": each.text,
                        "start": each.start,
                        "end": each.end,
                    }
                    for each in spans
                ]
            case Score(score):
                # A relevance is what /rerank gives. Any other score has the labels' units, which a sigmoid would lose.
                score = float(sigmoid(np.array(score))) if spec.task == "ranking" and not spec.sigmoid else score
                return [{"label": "score", "score": score if logits is None else float(logits[0])}]
            case Prediction(label, _, scores):
                chosen = [label] if spec.cutoff or spec.reject_below is not None else None
            case Labels(labels, scores):
                chosen = [None] if labels is None else [*labels]
            case _:
                return vars(answer)
        scores = scores if logits is None else dict(zip(spec.classes, logits.tolist(), strict=True))
        ranked: list[tuple[str | None, float]] = [*sorted(scores.items(), key=lambda each: -each[1])]
        if spec.min_precision and chosen == [None]:
            # Most clients take the first label or the highest, and must not act on one that was handed over.
            ranked, chosen = [(None, ranked[0][1]), *ranked], []
        return [
            {"label": name, "score": score} | ({} if chosen is None else {"chosen": name in chosen})
            for name, score in ranked[:top]
        ]
