"""Measurements, the figures that they yield, and the goals that compare figures."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from .lab import Failure, Lab, Unavailable

Sample = dict[str, float]


@dataclass(eq=False)
class Measurement:
    label: str
    port: str
    cores: str  # who runs where
    take: Callable[[Lab], Sample]
    once: bool = False  # slow, and not a timing
    samples: list[Sample] = field(default_factory=list)
    failure: Failure | None = None

    def __getitem__(self, metric: str) -> "Figure":
        return Figure(self, metric)


@dataclass(frozen=True)
class Figure:
    measurement: Measurement
    metric: str

    def values(self) -> list[float]:
        return [sample[self.metric] for sample in self.measurement.samples]

    def median(self) -> float:
        return statistics.median(self.values())

    def is_bandwidth(self) -> bool:
        return "gbit_per_s" in self.metric

    def as_json(self) -> dict[str, Any]:
        source = self.measurement
        result: dict[str, Any] = {
            "label": source.label,
            "metric": self.metric,
            "port": source.port,
            "cores": source.cores,
        }
        if source.failure:
            return {**result, "error": str(source.failure)}
        median, values = self.median(), self.values()
        result.update(
            median=median, spread=(max(values) - min(values)) / median if median else 0, samples=values
        )
        if self.is_bandwidth():
            result.update(share_of_25gbe=median / 25, share_of_100gbe=median / 100)
        return result


@dataclass(frozen=True)
class Row:
    """The subject's ratio to the best of its rivals, or with none the subject itself, is held to a bound."""

    name: str
    title: str
    subject: Figure
    rivals: tuple[Figure, ...] = ()
    at_least: float | None = None
    at_most: float | None = None
    beside: tuple[Figure, ...] = ()  # shown, and not judged

    def figures(self, context: bool) -> tuple[Figure, ...]:
        return (self.subject, *self.rivals, *(self.beside if context else ()))

    def within(self, taken: set[Measurement]) -> "Row":
        return replace(self, beside=tuple(figure for figure in self.beside if figure.measurement in taken))

    def value(self) -> float | None:
        if any(figure.measurement.failure for figure in self.figures(context=False)):
            return None
        best = max if self.at_most is None else min
        return self.subject.median() / best((rival.median() for rival in self.rivals), default=1)

    def verdict(self) -> str:
        value = self.value()
        if value is None:
            failures = [figure.measurement.failure for figure in self.figures(context=False)]
            return "skipped" if all(isinstance(each, Unavailable | None) for each in failures) else "failed"
        if self.at_least is not None:
            return "met" if value >= self.at_least else "missed"
        if self.at_most is not None:
            return "met" if value <= self.at_most else "missed"
        return "reported"

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "title": self.title,
            "ratio" if self.rivals else "value": self.value(),
            "at_least": self.at_least,
            "at_most": self.at_most,
            "verdict": self.verdict(),
            "figures": [figure.as_json() for figure in self.figures(context=True)],
        }
