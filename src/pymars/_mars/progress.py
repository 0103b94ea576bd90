"""What `verbose` shows."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from pymars._numeric.kernels.jit import is_watched

_PATIENCE = 3.0  # seconds
_IN_SHARES = "{l_bar}{bar}| [{elapsed}<{remaining}]"
_lender: ContextVar["Progress | None"] = ContextVar("lender", default=None)


class Progress(AbstractContextManager["Progress"]):
    """A bar on standard error if `verbose`, and at 2 a line for each advance as well.

    With `if_slow`, anyone who is watching gets the bar after a few seconds anyway.
    """

    def __init__(self, verbose: int, total: int, unit: str, if_slow: bool = False) -> None:
        self._verbose, self._done, self._total, self._bar = verbose, 0, total, None
        self._lender, self._lock = _lender.get() if verbose else None, threading.Lock()
        if not self._lender and (verbose or (if_slow and is_watched())):
            from tqdm import tqdm  # slow to import

            delay = 0.0 if verbose else _PATIENCE
            self._bar = tqdm(total=total, unit=unit, desc="Fitting", file=sys.stderr, delay=delay)

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def lending(self) -> Iterator[None]:
        """One step, which any verbose fit within fills in place of showing its own bar."""
        if self._bar is not None:
            self._bar.bar_format = _IN_SHARES
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)
        self.step("fitted")

    def advance(self, done: int, describe: Callable[[], str]) -> None:
        self._done, self._total = done, max(self._total, done)
        if self._lender:
            self._lender._show(self._lender._done + done / self._total)
        self._show(done)
        if self._bar is not None and self._verbose > 1:
            self._bar.write(describe(), file=sys.stderr)

    def step(self, description: str) -> None:
        """Advance by one, from any thread."""
        with self._lock:
            self.advance(self._done + 1, lambda: description)

    def expect(self, total: int) -> None:
        self._total = total

    def expect_more(self, n_steps: int) -> None:
        self._total = self._done + n_steps

    def finish(self) -> None:
        """Fill the bar, though fewer steps were needed than expected."""
        self._total = self._done
        self._show(self._done)

    def _show(self, done: float) -> None:
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update(max(0, done - self._bar.n))
