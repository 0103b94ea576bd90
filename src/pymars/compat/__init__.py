"""py-earth's interface over PyMARS: change the import, and a script runs."""

from pymars.compat import export
from pymars.compat._earth import Earth

__all__ = ["Earth", "export"]
