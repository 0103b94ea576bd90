"""A fit from Parquet files on two single-thread Dask workers, limited to 2 GB each."""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import psutil
from common import full_search, print_header, print_row, seconds, uniform
from distributed import Client, LocalCluster

INPUTS = 10
TERMS = 41
WARM_UP = 2**16  # rows enough to load the kernels that large partitions use


def table(rows, seed=0):
    x, y = uniform(rows, INPUTS, seed)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def write_parquet(folder, rows, partition_rows):
    for seed, start in enumerate(range(0, rows, partition_rows)):
        part = table(min(partition_rows, rows - start), seed)
        part.to_parquet(folder / f"part-{seed:05}.parquet", index=False)


def timed_fit(model, frame):
    return seconds(model.fit, frame.drop(columns="y"), frame["y"])


def worker_usage():
    """The process and its peak resident bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return {"pid": os.getpid(), "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


def usage(client):
    return pd.DataFrame(client.run(worker_usage).values())


def fit_on_cluster(folder):
    """Print the cluster's figures, and return its time."""
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **workers) as cluster,
        Client(cluster) as client,
    ):
        timed_fit(full_search(11), dd.from_map(table, [WARM_UP] * 4))
        model, before = full_search(TERMS), usage(client)
        sent = psutil.net_io_counters().bytes_sent  # by the whole machine, so by every process
        time = timed_fit(model, dd.read_parquet(folder))
        sent, after = psutil.net_io_counters().bytes_sent - sent, usage(client)
    print_row("time on the cluster", f"{time:.1f} s")
    print_row("peak memory of a worker", f"{after.peak.max() / 1e6:.0f} MB")
    print_row("traffic", f"{sent / 1e6:.0f} MB")
    print_row("workers restarted", len(set(before.pid) - set(after.pid)))
    print_row("held-out R²", f"{held_out(model):.4f}")
    return time


def held_out(model):
    frame = table(100_000, seed=2**32)
    return model.score(frame.drop(columns="y"), frame["y"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--partition-rows", type=int, default=500_000)
    parser.add_argument("--compare", action="store_true", help="also fit in memory, on 2 threads")
    args = parser.parse_args()

    timed_fit(full_search(11), table(2 * WARM_UP))  # compile once, for the workers too
    print_header(f"{args.rows:,} x {INPUTS}, {TERMS} terms, degree 2", "result")
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(Path(folder), args.rows, args.partition_rows)
        time = fit_on_cluster(folder)
        if args.compare:
            model = full_search(TERMS, n_jobs=2)
            base = timed_fit(model, pd.read_parquet(folder))
            print_row("time in memory", f"{base:.1f} s (the cluster takes {time / base:.2f}x)")
            print_row("held-out R² in memory", f"{held_out(model):.4f}")


if __name__ == "__main__":
    main()
