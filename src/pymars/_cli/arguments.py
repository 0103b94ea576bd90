"""The commands and their options. Only the standard library is imported, so help is instant."""

import argparse
from pathlib import Path
from typing import NoReturn

import pymars

TASKS = "regression", "classification"
DEFAULT_TABLE = "data"

_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
_LOSSES += ["negative_binomial", "binomial", "cox"]
_EXPORTS = "sql", "python", "c", "excel", "latex", "onnx", "workbook", "rating-table"

_EXAMPLES = """\
examples:
  pymars fit houses.csv --target price --max-degree 2 --output model.json
  pymars predict model.json new.csv --id address > prices.csv
  pymars export model.json --to sql --table houses

Each command has its own --help."""

_FORMATS = "a CSV, TSV, Parquet or Excel file, or a folder of Parquet files"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pymars: error: {message}. See {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    """A parser whose result has `run`, the name of the function that carries the command out."""
    parser = _Parser(
        prog="pymars",
        description="Find the bends and interactions in a table, and get an equation.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"pymars {pymars.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(module: str, name: str, usage: str) -> argparse.ArgumentParser:
        summary = _PURPOSES[name]
        # No abbreviations, since a later option could make one that works today ambiguous.
        subparser = commands.add_parser(
            name,
            prog=f"pymars {name}",
            usage=f"%(prog)s {usage}",
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=None if name == "summary" else "Defaults are in brackets.",
            allow_abbrev=False,
        )
        subparser.set_defaults(run=f"pymars._cli.{module}:{name}")
        if usage.startswith("MODEL"):
            subparser.add_argument("model", metavar="MODEL", type=Path, help="a saved model")
        return subparser

    _add_fit(command("fit", "fit", "DATA --target COL [options]"))
    _add_predict(command("predict", "predict", "MODEL DATA [options]"))
    command("publish", "summary", "MODEL")
    _add_export(command("publish", "export", "MODEL --to FORMAT [options]"))
    _add_edit(command("edit", "edit", "MODEL DATA [options]"))
    _add_compare(command("judge", "compare", "FIRST SECOND DATA [options]"))
    _add_evaluate(command("judge", "evaluate", "MODEL DATA [options]"))
    _add_report(command("judge", "report", "MODEL DATA [options]"))
    return parser


_PURPOSES = {
    "fit": "fit a model, print its equation and score it on held-out rows",
    "predict": "write a prediction for each row",
    "summary": "print a saved model's equation and importances",
    "export": "write a saved model as SQL, code, a workbook or a rating table",
    "edit": "drop, add or override a saved model's terms, or put it in bands, and refit it",
    "compare": "judge two saved models, or one and a column of predictions, on the same rows",
    "evaluate": "score a saved model on some rows, with its lift and their drift",
    "report": "write one HTML page that explains a saved model on some rows",
}


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", metavar="COL", required=True, help="the column to predict")
    add("-o", "--output", metavar="MODEL", type=Path, help="save the model, as JSON")
    add("--seed", metavar="N", type=_seed, default=0, help="for held-out rows and folds (0)")
    add(
        "--holdout-by",
        metavar="COL",
        help="test and tune on the latest rows of this date or number, or on whole groups of this "
        "category (a date among the inputs, or else random rows)",
    )
    _add_scheduler(parser)

    add = parser.add_argument_group("the model").add_argument
    add("--auto", action="store_true", help="tune by cross-validation, for the best equation")
    add("--max-degree", metavar="N", type=int, help="most inputs in a term (1; a limit for --auto)")
    add("--max-terms", metavar="N", type=int, help="most terms to try (30; a limit for --auto)")
    add("--penalty", metavar="D", type=float, help="larger gives fewer terms (3)")
    add("--criterion", choices=("auto", "gcv", "aic", "bic"), help="what chooses the size (auto)")
    add("--refine", action="store_const", const=True, help="move knots and terms while it helps")
    add(
        "--shrinkage",
        action=argparse.BooleanOptionalAction,
        help="shrink weak effects, and give a category a value for each level (under a "
        "likelihood, or for over 12 levels)",
    )
    add(
        "--selection",
        choices=("best", "one_se"),
        help="for --auto: the best size, or the least within a standard error of it (best)",
    )
    add("--keep", metavar="TERM", action="append", dest="keep_terms", help="never prune this term")
    add("--task", metavar="TASK", choices=TASKS, help="regression or classification (inferred)")
    add("--loss", metavar="LOSS", choices=_LOSSES, help="%(choices)s (squared_error)")
    add(
        "--quantile",
        metavar="Q",
        type=_levels,
        help="for --loss quantile, one or as in 0.1,0.5,0.9 (0.5)",
    )
    add(
        "--ordinal",
        metavar="CLASSES",
        nargs="?",
        const="",
        help="the classes have an order: as in low,medium,high, unless they are numbers",
    )
    add("--power", metavar="P", type=float, help="for --loss tweedie (1.5)")
    add(
        "--extrapolation",
        choices=("linear", "clip", "auto", "unbounded"),
        help="beyond the training range, follow the lines, stay level, follow only broad "
        "trends, or leave even products and log links unbounded (linear; auto for --auto)",
    )

    columns = parser.add_argument_group(
        "columns", "Every other column is an input. COLS is a name, or names joined by commas."
    )
    add = columns.add_argument
    for option, meaning in (
        ("--drop", "leave these out"),
        ("--categorical", "read these as categories, exactly as written"),
        ("--increasing", "the prediction never falls as these rise"),
        ("--decreasing", "the prediction never rises as these rise"),
        ("--convex", "the effect bends only upwards along these"),
        ("--concave", "the effect bends only downwards along these"),
        ("--keep-features", "adjust for these: never shrink or prune their lines and levels"),
        ("--steps", "look for jumps in these, or in all or none (none; all for --auto)"),
    ):
        add(option, metavar="COLS", action="append", default=[], help=meaning)
    add(
        "--periodic",
        metavar="COL=PERIOD",
        action="append",
        default=[],
        type=_periods,
        help="the effect repeats, as in angle=360 or time=day,week,year",
    )
    add(
        "--special",
        metavar="COL=VALUES",
        action="append",
        default=[],
        type=_special_values,
        help="codes that are not amounts, as in income=-999,-1; or none (found from the rows)",
    )
    add(
        "--zone",
        metavar="NAME",
        type=_zone,
        help="for --periodic times that have an offset (the earliest offset)",
    )
    add("--keep-index", action="store_true", help="row numbers and a Parquet index are inputs too")
    add("--weights", metavar="COL", help="each row's weight")
    add(
        "--weight-type",
        metavar="TYPE",
        choices=("frequency", "relative"),
        help="frequency, for counts of repeated rows, or relative (the default)",
    )
    add_one = columns.add_mutually_exclusive_group().add_argument
    add_one("--offset", metavar="COL", help="a known part of the prediction, on the link scale")
    add_one("--exposure", metavar="COL", help="for counts: its log is the offset (--loss poisson)")
    add("--event", metavar="COL", help="for --loss cox: 1 if the target's time ends in an event")
    add("--start", metavar="COL", help="for --loss cox: the time of a late entry")
    _add_data(parser, _FORMATS)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--id", metavar="COLS", action="append", default=[], help="copy these columns through")
    add(
        "--interval",
        metavar="COVERAGE",
        type=float,
        nargs="?",
        const=0.9,
        help="add lower and upper bounds (0.9); needs --auto, or calibrate",
    )
    add("--weights", metavar="COL", help="for --interval under --loss binomial: each row's trials")
    add("--clip", action="store_true", help="hold each input to its training range")
    formats = "; as CSV, unless it ends in .tsv, .xlsx or .parquet, or in / for a folder of Parquet"
    _add_offset_and_output(parser, formats, str)  # a Path would lose the slash
    _add_data(parser, _FORMATS)


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--to", metavar="FORMAT", choices=_EXPORTS, required=True, help="%(choices)s")
    add("--table", metavar="NAME", help=f"for SQL: the table to query ({DEFAULT_TABLE})")
    add("--dialect", metavar="NAME", help="for SQL: duckdb, sqlite or postgresql (duckdb)")
    add("--gradient", action="store_const", const=True, help="for Python and C: the slopes too")
    add(
        "--points",
        metavar="POINTS,ODDS,DOUBLE",
        dest="scale",
        type=_levels,
        nargs="?",
        const=(600, 50, 20),
        help="for SQL, a workbook or a rating table: a scorecard's points (600,50,20)",
    )
    add(
        "--no-merge",
        dest="merge",
        action="store_const",
        const=False,
        help="for a rating table: a row for each level",
    )
    add("--reasons", metavar="N", type=int, help="for SQL: each row's N main reasons too (0)")
    _add_offset_and_output(parser)


def _add_edit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "edits", "Each can be repeated. With none, it recalibrates."
    ).add_argument
    add(
        "--drop",
        metavar="TERM",
        dest="drop_terms",
        action="append",
        default=[],
        help="a term as the summary prints it, or a column",
    )
    for option, form, meaning in (
        ("--add", "TERM", "such as 'max(0, age - 25)'"),
        ("--move", "COL=OLD:NEW", "move a knot"),
        (
            "--fix",
            "TERM=NUMBER",
            "set a coefficient; or a whole effect, as in area=north:0,south:0.2",
        ),
    ):
        add(option, metavar=form, action="append", default=[], help=meaning)
    add("--ratios", action="store_true", help="--fix gives relativities, and not their logs")
    add("--round", action="store_true", help="round the knots, where that costs next to nothing")
    add(
        "--bands",
        metavar="N",
        action="append",
        nargs="?",
        const="5",
        help="last, put each input in at most N bands (5); or one, as in age=8 or age=25,40,65",
    )
    _add_rows(parser, "rows that count as one")
    _add_offset(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", type=Path, help="save the new model")
    _add_data(
        parser, "a CSV, TSV, Parquet or Excel file, with all the model's columns and the target"
    )


def _add_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "first",
        metavar="FIRST",
        help="a saved model, or a column of predictions, such as those in force",
    )
    add("second", metavar="SECOND", help="the same; changes run from the first to the second")
    add("--plot", metavar="FILE", type=Path, help="draw the double lift and the dislocation")
    _add_rows(parser, "rows that count as one in the standard errors")
    _add_offset_and_output(parser)
    _add_data(parser, "a CSV, TSV, Parquet or Excel file, with the target column")


def _add_rows(parser: argparse.ArgumentParser, groups: str) -> None:
    parser.add_argument("--weights", metavar="COL", help="each row's weight")
    parser.add_argument("--groups", metavar="COL", help=groups)
    _add_survival(parser)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--by", metavar="COLS", action="append", default=[], help="actual against expected by these"
    )
    add("--weights", metavar="COL", help="each row's weight")
    add(
        "--horizon",
        metavar="TIME",
        type=float,
        help="for survival: when to judge (the median time)",
    )
    _add_survival(parser)
    _add_offset_and_output(parser)
    _add_scheduler(parser)
    _add_data(parser, f"{_FORMATS}; with the target column")


def _add_report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--training", metavar="FILE", type=Path, help="the training rows, to score beside DATA")
    add("--show-rows", action="store_true", help="show single rows of DATA too")
    parser.add_argument(
        "--bootstrap",
        metavar="N",
        type=int,
        nargs="?",
        const=200,
        help="add bands and knot intervals, from N more fits (200) to --training or DATA",
    )
    _add_rows(parser, "for --bootstrap: rows that stay together")
    _add_offset_and_output(parser)
    _add_scheduler(parser)
    _add_data(parser, f"{_FORMATS}; with the target column, the page judges the fit too")


def _add_survival(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (("time", "times"), ("event", "events"), ("start", "late entries")):
        parser.add_argument(
            f"--{name}", metavar="COL", help=f"for survival: the {meaning} ({name})"
        )


def _add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="read a folder on this Dask cluster")


def _add_offset(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--offset", metavar="COL", help="the offset's column, if the model was fitted with one")
    add("--exposure", metavar="COL", help="or the column whose log is the offset")


def _add_offset_and_output(
    parser: argparse.ArgumentParser, formats: str = "", kind: type = Path
) -> None:
    _add_offset(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=kind,
        help=f"write here, not to standard output{formats}",
    )


def _add_data(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help=meaning)
    add = parser.add_argument_group(
        "reading DATA", "Needed only where the file is ambiguous; a message then says which."
    ).add_argument
    add(
        "--decimal",
        choices=("point", "comma"),
        help="the decimal mark, which settles 1,234 and 1.234",
    )
    add("--date-order", choices=("dmy", "mdy"), help="settles 01/02/2024")
    add("--encoding", metavar="NAME", type=_encoding, help="of a text file (utf-8)")
    add("--sheet", metavar="NAME", help="of a workbook (the first visible one with the columns)")


def _seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)


def _levels(text: str) -> float | list[float]:
    try:
        return [*map(float, text.split(","))] if "," in text else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a list of them") from None


def _periods(text: str) -> tuple[str, list[str | float]]:
    from pymars._data.cycles import CALENDAR

    name, _, periods = text.rpartition("=")
    words = [word.strip().lower() for word in periods.split(",")]
    try:
        if name:
            return name, [word if word in CALENDAR else float(word) for word in words]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is not COL=PERIOD, with a number, day, week or year"
    )


def _special_values(text: str) -> tuple[str, list[float]] | None:
    if text == "none":
        return None
    name, _, values = text.rpartition("=")
    try:
        if name:
            return name, [*map(float, values.split(","))]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not COL=VALUES, with numbers, or none")


def _zone(name: str) -> str:
    from pymars._data.cycles import is_known_zone

    if not is_known_zone(name):
        raise argparse.ArgumentTypeError(f"{name!r} is not a time zone such as Europe/Paris")
    return name


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known encoding") from None
    return name
