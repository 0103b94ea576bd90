"""Estimators that need only sums over the rows, and so fit in memory and on Dask alike."""

from abc import abstractmethod
from contextlib import ExitStack
from typing import Any

from sklearn.base import is_classifier

from pymars._core.threads import thread_count
from pymars._estimators.base import NEEDS_MEMORY, BaseMARS, Job
from pymars._model.model import Model
from pymars._passes.dataset import Dataset, prepare
from pymars._passes.settings import Settings


class Summing(BaseMARS):
    @abstractmethod
    def _fit_data(self, data: Dataset, settings: Settings) -> Model: ...

    def _fit_job(self, job: Job) -> Model:
        return self._fit_data(job.dataset(), job.settings)

    def _fit_collection(self, X: Any, **vectors: Any) -> Model:
        from pymars._estimators.collections import Partitions

        if self._overrides("_find_best_split"):
            raise ValueError(NEEDS_MEMORY.format("_find_best_split"))
        parts = Partitions(X, is_classifier(self), **vectors)
        survey = parts.survey(self.categorical_features)
        encoding = self._encoding(survey)
        settings = self._settings(encoding)
        with ExitStack() as cleanup:
            rows = parts.rows(survey, encoding, thread_count(self.n_jobs or 1), cleanup)
            return self._fit_data(prepare(rows, encoding, settings), settings)
