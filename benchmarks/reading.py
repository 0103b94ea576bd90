"""`pymars fit` on a clean CSV file, beside a script that reads it with pandas and fits twice."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import chosen, print_header, print_row, seconds, uniform

ROWS, INPUTS, REPEATS = 500_000, 10, 5

# The command also fits twice: once to all the rows, and once to score on a fifth of them.
SCRIPT = """
import sys
import pandas as pd
from pymars import MARS

X = pd.read_csv(sys.argv[1], parse_dates=sys.argv[2:])
y = X.pop("y")
MARS().fit(X, y)
MARS().fit(X[len(X) // 5 :], y[len(X) // 5 :])
"""


def numbers():
    x, y = uniform(ROWS, INPUTS)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def mixed():
    """Four of the inputs become a time, a date, a category and a number with gaps."""
    table, start = numbers(), pd.Timestamp("2020-01-01")
    return table.assign(
        x6=start + pd.to_timedelta((1e8 * table["x6"]).round(), unit="s"),
        x7=start + pd.to_timedelta((1e3 * table["x7"]).round(), unit="D"),
        x8=np.array(["north", "east", "south", "west"])[(4 * table["x8"]).astype(int)],
        x9=table["x9"].where(table["x9"] < 0.9),
    )


TABLES = {"numbers": numbers, "mixed": mixed}


def process_seconds(*arguments):
    command = [sys.executable, *arguments]
    return seconds(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def compare(table, path):
    """The best time of each, taken in turns so that both meet the same load."""
    table.to_csv(path, index=False)
    command = ["-m", "pymars", "fit", path, "--target", "y"]
    script = ["-c", SCRIPT, path, *table.select_dtypes("datetime")]
    times = [(process_seconds(*command), process_seconds(*script)) for _ in range(REPEATS)]
    return np.min(times, axis=0)


def main():
    names = chosen(TABLES, __doc__)
    print_header(f"{ROWS:,} x {INPUTS + 1}", "command (s)", "script (s)", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            command, script = compare(TABLES[name](), Path(folder, "table.csv"))
            print_row(name, f"{command:.2f}", f"{script:.2f}", f"{command / script:.2f}")


if __name__ == "__main__":
    main()
