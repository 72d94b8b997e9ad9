"""A job: the TOML file that says what to train."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from esnfed_core.data.study import Study
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.settings import Settings, read_toml
from esnfed_core.tasks import TASKS
from esnfed_protocols.privacy import PrivacySettings
from esnfed_protocols.strategy import AnyStrategy, Ridge
from esnfed_protocols.strategy.readouts import FromGrams

Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]
_MOST_NODES_TO_POOL_TWICE = 1500
_PATH_KEYS = (("reservoir", "file"), ("strategy", "model"), ("strategy", "resume"))


class FederationSettings(Settings):
    timeout: Seconds = 300
    wait: Seconds = 60
    min_sites: Annotated[int, Field(ge=1)] | None = None
    leave_out: tuple[str, ...] = ()
    deliver: bool = True


class Job(Study):
    reservoir: ReservoirSettings = Field(default_factory=ReservoirSettings)
    strategy: AnyStrategy = Field(default_factory=Ridge)
    privacy: PrivacySettings = Field(default_factory=PrivacySettings)
    federation: FederationSettings = Field(default_factory=FederationSettings)

    @model_validator(mode="before")
    @classmethod
    def _pool_once_when_large(cls, tables: Any) -> Any:
        """Both poolings would make a large reservoir's Gram four times as large again."""
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            task, reservoir = tables["task"], ReservoirSettings.model_validate(tables["reservoir"])
            if task["kind"] == "classify" and reservoir.most_nodes > _MOST_NODES_TO_POOL_TWICE:
                return {**tables, "task": {"pool": "last", **task}}
        return tables

    @model_validator(mode="before")
    @classmethod
    def _take_the_tasks_strategy(cls, tables: Any) -> Any:
        with suppress(IndexError, KeyError, TypeError):
            name = TASKS[tables["task"]["kind"]].strategies[0]
            return {**tables, "strategy": {"name": name, **tables.get("strategy", {})}}
        return tables

    @model_validator(mode="after")
    def _check_across_tables(self) -> Self:
        self.task.check_fits(self.data)
        self.task.check_validation(self.data, self.validation, private=self.privacy.epsilon is not None)
        if self.task.strategies and self.strategy.name not in self.task.strategies:
            raise ValueError(
                f"{self.strategy.name} cannot train a {self.task.kind} model. Remove strategy.name."
            )
        to_choose = [f"strategy.{key}" for key in self.strategy.unset_penalties()]
        if self.validation.folds == 1 and (to_choose or len(self.reservoir.candidates({})) > 1):
            fix = f"Set {' and '.join(to_choose)}" if to_choose else "Give one value for each [reservoir] key"
            raise ValueError(f"one fold cannot choose anything. {fix}, or raise validation.folds.")
        if self.resumes is not None and not self.task.per_entity and self.data.time is None:
            raise ValueError("strategy.resume tells new rows by their time. Set data.time, in both runs.")
        if self.strategy.name == "ensemble" and self.reservoir.file is not None:
            raise ValueError("an ensemble draws a reservoir for each site. Remove reservoir.file.")
        if self.task.recipe(self.data).steady:
            if self.strategy.name not in ("ridge", "logistic"):
                raise ValueError(f'{self.strategy.name} cannot obey task.monotone. Use "logistic".')
            if self.reservoir.file is not None:
                raise ValueError(
                    "task.monotone needs nodes that do not hear its inputs. Remove reservoir.file."
                )
        if self.reservoir.oscillates and (obstacle := self.against_oscillators()):
            raise ValueError(f"oscillators are not for {obstacle}. Remove reservoir.topology.")
        self.strategy.check_fits(self.task)
        self.privacy.check_fits(self.data, self.task, self.reservoir, self.strategy)
        return self

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Paths in a job are relative to its file."""
        tables = read_toml(Path(path))
        for table, key in _PATH_KEYS:
            settings = tables.get(table)
            if isinstance(settings, dict) and isinstance(settings.get(key), str):
                beside = Path(path).absolute().parent / settings[key]
                settings[key] = str(beside) if beside.exists() else settings[key]
        return cls.parse(tables, str(path))

    @classmethod
    def of(cls, job: "Job | Mapping[str, Any] | str | Path") -> "Job":
        """A job from its file, or from the same tables as a dictionary."""
        if isinstance(job, Job):
            return job
        return cls.parse(job, "The job") if isinstance(job, Mapping) else cls.load(job)

    @property
    def resumes(self) -> str | None:
        """The folder of the run that this one goes on from."""
        return self.strategy.resume if isinstance(self.strategy, FromGrams) else None

    def against_oscillators(self) -> str | None:
        obstacles = {
            f"{self.task.kind} jobs": not self.task.per_entity,
            "private runs": self.privacy.epsilon is not None,
            "an ensemble": self.strategy.name == "ensemble",
            "task.monotone": bool(self.task.recipe(self.data).steady),
        }
        return next((name for name, present in obstacles.items() if present), None)

    def quorum(self, n_on_roster: int) -> int:
        """The fewest sites with which to train: by default over two thirds, and three if there are three."""
        return self.federation.min_sites or min(n_on_roster, max(3, 2 * n_on_roster // 3 + 1))
