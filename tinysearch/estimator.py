"""tinysearch as a scikit-learn estimator."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tinysearch import api
from tinysearch.config.keywords import PathName
from tinysearch.errors import InputError, first_few
from tinysearch.exporting.model import Model
from tinysearch.runtime.predictions import Prediction
from tinysearch.tasks import class_index
from tinysearch.workdir.export_folder import MANIFEST, MODEL, Export, existing_manifest, write_export

_SETTLED = ("data", "text", "label", "task", "out", "workdir")


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The classifier that `tinysearch.run` makes, held in memory. With no limit, it is the fastest as good as the best.

    `options` takes any other keywords of `run`. After `fit`, `result_` is what that returned.
    """

    def __init__(
        self,
        *,
        latency: str | None = None,
        time: str | None = "3m",
        model: PathName | None = None,
        max_size: str | None = None,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.latency, self.time, self.model, self.max_size = latency, time, model, max_size
        self.seed, self.options = seed, options

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from texts, or from a table whose columns are all text, and one class for each row."""
        texts, labels = _as_table(X), np.asarray(y)
        if labels.shape not in ((len(texts),), (len(texts), 1)) or pd.isna(labels).any():
            raise InputError(
                f"y must hold one class for each of the {len(texts):,} rows, with none missing, and has the shape "
                f"{labels.shape}. For several labels in a row, or rows with none, use tinysearch.run."
            )
        if settled := [name for name in self.options or () if name in _SETTLED]:
            raise InputError(f"TextClassifier sets {first_few(settled)} itself. Leave that out of its options.")
        classes, numbers = np.unique(labels.ravel(), return_inverse=True)
        names = [str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in classes.tolist()]
        label = "label" + "_" * max((len(name) for name in texts.columns if name.startswith("label")), default=0)
        options: dict[str, Any] = {"allow_no_gain": True, "text": list(texts.columns), "label": label}
        options |= {name: value for name, value in self.get_params().items() if name != "options"}
        options |= self.options or {}
        with TemporaryDirectory() as scratch:
            data, out = texts.assign(**{label: np.array(names, object)[numbers]}), Path(scratch, "export")
            result = api.run(data=data, task="classification", workdir=Path(scratch, "work"), out=out, **options)
            if result.results:
                raise InputError("A TextClassifier is one model. Give it one budget.")
            manifest = Export(out).manifest
            files = {name: (out / name).read_bytes() for name in manifest.files if name != f"onnx/{MODEL}"}
        places = class_index(manifest.goal.classes, names).tolist()
        if unclear := [name for name, at in zip(names, places, strict=True) if at < 0 or places.count(at) > 1]:
            raise InputError(
                f"The classes {first_few(unclear)} read as missing, or as one another. Rename them, or number the "
                "classes with LabelEncoder."
            )
        self.__dict__.pop("_loaded", None)
        self.classes_, self.result_, self._files, self._columns = classes, result, files, list(texts.columns)
        self._names = [manifest.goal.classes[at] for at in places]
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row's class, or None where an option such as `min_precision` has the model hand it over."""
        labels = [each.label for each in self._predictions(X)]
        classes = dict(zip(self._names, self.classes_, strict=True))
        return np.array(
            list(map(classes.get, cast(list[str], labels))), object if None in labels else self.classes_.dtype
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Give each row's probabilities, in the order of `classes_`."""
        chances = [[each.probabilities[name] for name in self._names] for each in self._predictions(X)]
        return np.array(chances, np.float64).reshape(-1, len(self._names))

    def save(self, folder: PathName, *, overwrite: bool = False) -> Path:
        """Write the export, for `tinysearch.load`, the server or any runtime of ONNX."""
        manifest, path = self._loaded.export.manifest, Path(folder).expanduser()
        if (existing := existing_manifest(path, overwrite=overwrite)) and existing.identity != manifest.identity:
            raise InputError(f"{path} holds a different export. Give overwrite=True to replace it, or another folder.")
        files = {name: content for name, content in self._files.items() if name != MANIFEST}
        write_export(path, manifest, files, overwrite=overwrite)
        return path

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the session, which cannot be pickled and is opened again when it is needed."""
        return {name: value for name, value in super().__getstate__().items() if name != "_loaded"}

    @cached_property
    def _loaded(self) -> Model:
        check_is_fitted(self)
        with TemporaryDirectory() as scratch:
            for name, content in self._files.items():
                if "/" not in name:
                    Path(scratch, name).write_bytes(content)
            return Model(Export(Path(scratch)))

    def _predictions(self, X: Any) -> list[Prediction]:
        model, is_named = self._loaded, isinstance(X, pd.DataFrame) and {*self._columns} <= {*X.columns}
        texts = _as_table(X[self._columns] if is_named else X)
        if not {*self._columns} <= {*texts.columns}:
            if len(texts.columns) != len(self._columns):
                raise InputError(f"The model was fitted on the columns {first_few(self._columns)}. Give the same ones.")
            texts.columns = self._columns
        return cast(list[Prediction], model.predict(texts[self._columns]))


def _as_table(given: Any) -> Any:
    """Give texts as a table with named columns, in which a missing text is empty."""
    if isinstance(given, str) or hasattr(given, "toarray"):
        raise InputError("X must be a list of texts or a table of them, and not one text or a matrix of features.")
    table = pd.DataFrame(given if hasattr(given, "shape") else list(given)).reset_index(drop=True)
    if len(table.columns) <= 1 and not isinstance(given, pd.DataFrame):
        table = table.reindex(columns=table.columns[:1] if len(table.columns) else [0]).set_axis(["text"], axis=1)
    table.columns = [name if isinstance(name, str) else f"text_{at + 1}" for at, name in enumerate(table.columns)]
    table = table.astype(object).where(table.notna(), "")
    if others := [name for name in table.columns if not all(isinstance(each, str) for each in table[name])]:
        raise InputError(f"X must hold only text, and its column {first_few(others)} does not. Leave that out.")
    return table
