"""What the tests of the command share."""

import re
import shlex

import pytest

from pymars._cli import main


@pytest.fixture
def run(capsys):
    """Run a command, which must print just these messages, and give its output."""

    def run(command, *messages, status=0):
        result = main(shlex.split(command))
        out, err = capsys.readouterr()
        assert re.fullmatch("".join(f"pymars: .*{own}.*\n" for own in messages), err), err
        assert result == status
        return out

    return run


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
