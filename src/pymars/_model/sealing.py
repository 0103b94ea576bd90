"""Let users build and change terms freely, until a fitted model holds them."""

from typing import Any, ClassVar


class Sealable:
    """Once `seal` is called, the attributes in `_defining` are read-only. Copies start unsealed."""

    _defining: ClassVar[tuple[str, ...]]

    def seal(self) -> None:
        vars(self)["_sealed"] = True

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_unsealed(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._require_unsealed(name)
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sealed"}

    def _require_unsealed(self, name: str) -> None:
        if name in self._defining and "_sealed" in vars(self):
            raise AttributeError(
                f"Cannot change {name!r}: this {type(self).__name__} belongs to a fitted model, "
                "whose coefficients depend on it. Change a copy.copy() of it, or build a new one."
            )
