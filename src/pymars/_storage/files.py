"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, pieces: Iterable[bytes]) -> None:
    """Replace the file in one step, so that a failure or a crash leaves what was there.

    As with `open`, links are followed and an existing file keeps its permissions.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:  # a pipe or a device must not be replaced by a file
            file.writelines(pieces)
        return
    target = Path(path).resolve()
    # Not from `tempfile`, whose files only their owner can read.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is of what the pieces are made from
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
