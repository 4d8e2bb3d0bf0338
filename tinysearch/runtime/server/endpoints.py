"""From a request's body to its answer. Each request runs alone, so no other can move its scores."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, Outputs, Texts, sigmoid
from ..decoders import ScoreDecoder, VectorDecoder
from ..errors import InputError, first_few
from ..model import Model, TooLongError
from ..predictions import Answer, AnyPrediction, Labels, Prediction, Score, Spans
from .requests import Body, Embed, OpenAIEmbed, Predict, Query, Rerank, Vectors

_WINDOWS_FOR_EACH_ROW = 4
_PAIR_KEYS = (("question", "context"), ("text", "text_pair"))


class RequestError(InputError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Endpoints:
    model: Model
    max_rows: int

    @property
    def embeds(self) -> bool:
        return isinstance(self.model.decoder, VectorDecoder)

    @property
    def reranks(self) -> bool:
        return len(self.model.folder.text_columns) == 2 and isinstance(self.model.decoder, ScoreDecoder)

    def predict(self, body: bytes, *, as_pipeline: bool = False) -> Any:
        """A pipeline gives a list of classes for each row, even for one."""
        self._require(not self.embeds, "/embed")
        request = Predict.model_validate_json(body)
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

    def root(self, body: bytes) -> Any:
        if self.reranks and Query.model_validate_json(body).query is not None:
            return self.rerank(body)
        return self.embed(body) if self.embeds else self.predict(body, as_pipeline=True)

    def rerank(self, body: bytes) -> Any:
        self._require(self.reranks, "/embed" if self.embeds else "/predict")
        request = Rerank.model_validate_json(body)
        logits = self._run(self.model.as_rows([(request.query, text) for text in request.texts]), request)[0][:, 0]
        scores = (logits if request.raw_scores else sigmoid(logits)).tolist()
        return [
            {"index": at, "score": scores[at]} | ({"text": request.texts[at]} if request.return_text else {})
            for at in np.argsort(-logits, kind="stable").tolist()
        ]

    def embed(self, body: bytes) -> Any:
        self._require(self.embeds, "/predict")
        request = Embed.model_validate_json(body)
        return self._vectors(request.inputs, request)[0].tolist()

    def openai_embeddings(self, body: bytes) -> Any:
        self._require(self.embeds, "/predict")
        request = OpenAIEmbed.model_validate_json(body)
        vectors, tokens = self._vectors(request.input, request)
        packs = request.encoding_format == "base64"
        written = [base64.b64encode(each.astype("<f4")).decode() if packs else each.tolist() for each in vectors]
        return {
            "object": "list",
            "data": [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(written)],
            "model": self.model.folder.path.absolute().name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def info(self) -> dict[str, Any]:
        folder = self.model.folder
        names = folder.goal.classes or ("score",)
        labels = {"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}}
        pooling = {"pooling": {"first": "cls"}.get(folder.pooling, folder.pooling)}
        return {
            "model_id": self.model.folder.path.absolute().name,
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

    def _run(self, rows: Texts, request: Body) -> tuple[Outputs, int]:
        """The outputs, and the number of tokens that were read."""
        if len(rows) > self.max_rows:
            raise RequestError(
                413, f"There are {len(rows):,} rows, and the limit is {self.max_rows:,}. Send fewer at a time."
            )
        if (request.truncation_direction or self.model.splitter.cut_end).lower() != self.model.splitter.cut_end:
            raise InputError(
                f"This model cuts long text on the {self.model.splitter.cut_end}. Leave out `truncation_direction`."
            )
        try:
            outputs, windows = self.model.run(rows, most_windows=_WINDOWS_FOR_EACH_ROW * self.max_rows)
        except TooLongError as error:
            raise RequestError(413, str(error)) from None
        if windows.rows_cut and request.truncate is False:
            limit = self.model.folder.max_length
            raise RequestError(413, f"A text has more than {limit} tokens. Shorten it, or leave out `truncate`.")
        return outputs, int(windows.lengths.sum())

    def _vectors(self, texts: str | list[str], request: Vectors) -> tuple[Floats, int]:
        """Clients of these protocols add their own prefixes, so only one that is named or the default is added."""
        spec = self.model.folder.goal
        prompts = spec.embedder_settings.get("prompts", {}) | spec.prefixes
        prompts |= {"document": prompts["passage"]} if "passage" in prompts else {}
        if request.prompt_name not in (None, *prompts):
            raise InputError(
                f"There is no prompt {request.prompt_name!r}. The model has {first_few([*prompts]) or 'none'}."
            )
        prefix = prompts.get(request.prompt_name or spec.embedder_settings.get("default_prompt_name"), "")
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
