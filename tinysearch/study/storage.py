"""Where a study is kept: a journal in the workdir, or a database that workers on several machines share."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import optuna
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from tinysearch.errors import InputError, TinysearchError

_CONNECT_SECONDS = 10
# Workers that start together race to create the tables, and the losers get these errors.
_ATTEMPTS, _ERRORS_OF_A_RACE = 3, ("IntegrityError", "ProgrammingError", "CommandError")


def open_journal(path: Path, name: str) -> optuna.Study:
    """A new study, or the one that a killed command left. No other process may have it open."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path.parent.mkdir(parents=True, exist_ok=True)
    for lock in path.parent.glob("*.lock*"):
        lock.unlink()
    with path.open("a+b") as file:
        file.seek(0)
        # A torn last line would crash Optuna.
        file.truncate(file.read().rfind(b"\n") + 1)
    try:
        # The default lock is a symlink, which Windows allows only to administrators.
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        study = optuna.create_study(storage=storage, study_name=name, direction="minimize", load_if_exists=True)
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise InputError(
            f"{path} is damaged. Delete it and repeat the command, which starts that study again."
        ) from error
    for trial in study.get_trials(deepcopy=False, states=(optuna.trial.TrialState.RUNNING,)):
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    return study


@dataclass(frozen=True)
class Database:
    """Studies are called `name`, then their budget. Their workers must agree on all that is in `terms`."""

    url: str = field(repr=False)
    name: str
    terms: Mapping[str, str] = field(default_factory=dict)

    def open(self, budget: str) -> optuna.Study:
        name = f"{self.name}-{budget}"
        with self.guarded():
            study = optuna.create_study(storage=self._storage, study_name=name, load_if_exists=True)
            if (agreed := study.user_attrs.get("terms")) is None:
                study.set_user_attr("terms", agreed := dict(self.terms))
        if differing := [term for term in {**self.terms, **agreed} if agreed.get(term) != self.terms.get(term)]:
            raise InputError(
                f"The study {name!r} was made with another {differing[0]} ({agreed.get(differing[0])}, "
                f"not {self.terms.get(differing[0])}). Use a copy of its workdir and its flags, or another --study."
            )
        return study

    def connect(self) -> None:
        """Refuse now a database that cannot be reached."""
        _ = self._storage

    @cached_property
    def _storage(self) -> RDBStorage:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", self.url)
        waiting = {"connect_args": {"connect_timeout": _CONNECT_SECONDS}} if url.startswith("postgresql") else {}
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return RDBStorage(url, engine_kwargs={"pool_pre_ping": True, **waiting})
            except ImportError:
                raise InputError(
                    "--storage needs its database's driver. For PostgreSQL: pip install 'psycopg[binary]'"
                ) from None
            except Exception as error:  # each driver has errors of its own
                if attempt == _ATTEMPTS or type(error).__name__ not in _ERRORS_OF_A_RACE:
                    raise InputError(
                        f"Cannot use the database at {self._masked}: {self._cause(error)} "
                        "Check that it runs, and write --storage as postgresql://USER@HOST/DATABASE."
                    ) from None
                time.sleep(attempt)
        raise AssertionError

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A driver's error may quote the address, so it is not passed on."""
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            cause = self._cause(error.__cause__ or error)
            raise TinysearchError(
                f"Lost the database: {cause} Its finished trials are kept; repeat the command."
            ) from None

    @property
    def _masked(self) -> str:
        return re.sub(r"(?s)(password=).*", r"\1***", re.sub(r"(?s)(://[^:/]*:).*@", r"\1***@", self.url))

    def _cause(self, error: BaseException) -> str:
        """A password with an unescaped @ or / is split by the driver, which may then quote any part of it."""
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        secrets = [*re.findall(r"://[^:/]*:(.*)@", self.url), *re.findall(r"password=([^&]*)", self.url)]
        parts = {
            part for each in secrets for form in (each, unquote(each)) for part in (form, *re.split(r"[@/:?#\s]", form))
        }
        for part in sorted(filter(None, parts), key=len, reverse=True):
            cause = cause.replace(part, "***")
        return cause.rstrip(".") + "."
