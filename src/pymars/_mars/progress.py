"""What `verbose` shows."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

from pymars._numeric.kernels.jit import is_watched

_PATIENCE = 3.0  # seconds


class Progress(AbstractContextManager["Progress"]):
    """A bar on standard error if `verbose`, and at 2 a line for each advance as well.

    With `if_slow`, anyone who is watching gets the bar after a few seconds anyway.
    """

    def __init__(self, verbose: int, total: int, unit: str, if_slow: bool = False) -> None:
        self._verbose, self._bar = verbose, None
        if verbose or (if_slow and is_watched()):
            from tqdm import tqdm  # slow to import

            delay = 0.0 if verbose else _PATIENCE
            self._bar = tqdm(total=total, unit=unit, desc="Fitting", file=sys.stderr, delay=delay)

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, done: int, describe: Callable[[], str]) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
            if self._verbose > 1:
                self._bar.write(describe(), file=sys.stderr)

    def expect(self, total: int) -> None:
        if self._bar is not None:
            self._bar.total = total

    def finish(self) -> None:
        """Fill the bar, though fewer steps were needed than expected."""
        if self._bar is not None:
            self._bar.total = self._bar.n

    def step(self, description: str) -> None:
        """Advance by one, from any thread."""
        if self._bar is not None:
            with self._bar.get_lock():
                done = int(self._bar.n) + 1
                self._bar.total = max(self._bar.total or 0, done)
                self.advance(done, lambda: description)
