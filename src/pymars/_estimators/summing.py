"""Estimators that need only sums over the rows, and so fit in memory and on Dask alike."""

from abc import abstractmethod

from pymars._data.encoding import Encoding
from pymars._data.source import Source
from pymars._estimators.base import BaseMARS, Job
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._mars.trends import prepare_search
from pymars._model.model import Model


class Summing(BaseMARS):
    @abstractmethod
    def _fit_data(self, data: Dataset, settings: Settings) -> Model: ...

    def _fit_job(self, job: Job) -> Model:
        return self._fit_data(job.dataset(), job.settings)

    def _fit_partitions(self, source: Source, encoding: Encoding, settings: Settings) -> Model:
        with source.rows(encoding, self.n_jobs) as rows:
            return self._fit_data(prepare_search(rows, encoding, settings), settings)
