"""`MARSCV()` on SRBench's black-box regression tables (La Cava and others, 2021).

The folder holds tables from the Penn Machine Learning Benchmarks, as `.csv.gz` or `.tsv.gz` with
the target last. A table's score is its median test R² over SRBench's own splits.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row
from joblib import Parallel, delayed
from sklearn.model_selection import train_test_split

from pymars import MARSCV

SEEDS = [23654, 15795, 860]
MORE_SEEDS = [5390, 16850, 29910, 4426, 21962, 14423, 28020]  # for tables of under 250 rows


def measure(path, smooth):
    table = pd.read_csv(path, sep="\t" if ".tsv" in path.suffixes else ",").to_numpy(dtype=float)
    scores, sizes = [], []
    for seed in SEEDS + MORE_SEEDS * (len(table) < 250):
        train, test = train_test_split(table, train_size=0.75, test_size=0.25, random_state=seed)
        model = MARSCV(smooth=smooth, n_jobs=1).fit(train[:, :-1], train[:, -1])
        scores.append(model.score(test[:, :-1], test[:, -1]))
        sizes.append(len(model.coefficients_))
    return path.name.partition(".")[0], len(table), np.median(scores), np.median(sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--smooth", action="store_true", help="fit MARSCV(smooth=True)")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("**/*.[ct]sv.gz"))
    if not paths:
        parser.error(f"{arguments.folder} holds no .csv.gz or .tsv.gz file")
    rows = Parallel(-1)(delayed(measure)(path, arguments.smooth) for path in paths)
    results = pd.DataFrame(rows, columns=["table", "rows", "r2", "terms"])
    print_header("table", "rows", "median R²", "terms")
    for name, n_rows, score, terms in rows:
        print_row(name, n_rows, f"{score:.3f}", f"{terms:g}")
    print_header("family", "tables", "median R²", "median terms")
    family = np.where(results.table.str.contains("fri_"), "Friedman's", "the others")
    for name, own in results.groupby(family):
        print_row(name, len(own), f"{own.r2.median():.3f}", f"{own.terms.median():g}")


if __name__ == "__main__":
    main()
