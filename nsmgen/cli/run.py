"""`nsmgen run`: simulate a spec or a fitted model on a data file, and score it."""

import csv
import io
import sys
import warnings
from collections.abc import Iterator

import click
import numpy as np

from nsmgen.cli import datafiles
from nsmgen.cli.options import backend_option, json_option, print_json, settings_option
from nsmgen.support.errors import UserError
from nsmgen.support.files import write_atomically
from nsmgen.training.problem.interface import Floats, column_names
from nsmgen.training.problem.losses import rmse
from nsmgen.training.results.fitted import open_model
from nsmgen.training.results.plot import picture_format, plot
from nsmgen.training.results.report import error_table

ROWS_AT_ONCE = 20_000


@click.command()
@click.argument("source", metavar="SPEC_OR_MODEL")
@click.argument("data")
@click.option("-o", "--output", metavar="FILE", help="Write the CSV here, not to standard output.")
@datafiles.columns_option
@datafiles.rows_option
@click.option(
    "--warmup",
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    help="Estimate the initial state from the first N outputs, and score the rest.",
)
@click.option("--predict", is_flag=True, help="Predict one step ahead from the measured outputs.")
@datafiles.plot_option
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For a spec's random weights.")
@settings_option
@backend_option("auto")
@json_option
def command(
    source: str,
    data: str,
    output: str | None,
    choices: datafiles.Choices,
    rows: slice,
    warmup: int,
    predict: bool,
    picture: str | None,
    seed: int,
    settings: dict[str, str],
    backend: str,
    as_json: bool,
) -> None:
    """Simulate a spec or a fitted model on a data file, and write its outputs as CSV.

    Outputs that are in the data are scored. The scores go to standard error when the CSV takes
    standard output. With --json, the CSV is written only to a file.
    """
    if any(len(each) > 1 for each in choices.values()):
        raise click.UsageError("run takes one record, so give each signal its columns once")
    datafiles.check_outputs([output, picture], [source, data])
    if picture:
        picture_format(picture)
    model, is_fitted = open_model(source, settings, backend, seed)
    module = model.module
    if not is_fitted and (drawn := [name for name in module.PARAMS if name not in module.STARTS]):
        warnings.warn(
            f"{source} is not fitted, so these are random: {', '.join(drawn)}", stacklevel=1
        )
    [record] = datafiles.read_records(module, data, choices, rows, needs_outputs=False)
    is_measured = not np.isnan(record.y).all()
    if (warmup or predict) and not is_measured:
        first = next(iter(module.OUTPUTS))
        raise UserError(
            f"{'--warmup' if warmup else '--predict'} needs measured outputs, and {data} has "
            f"none by the name {first}; choose a column with -c {first}=NAME"
        )
    y = model.simulate_record(record, warmup, predict)
    names, errors = column_names(module, module.OUTPUTS), rmse(y[warmup:], record.y[warmup:])
    if output or not as_json:
        if output:
            write_atomically(output, b"".join(as_csv(names, y)))
        else:
            sys.stdout.buffer.writelines(as_csv(names, y))
            sys.stdout.flush()
    if as_json:
        print_json({"rmse": errors, "outputs": names, "rows": len(record), "warmup": warmup})
    elif is_measured:
        click.echo(error_table(names, {"RMSE": errors}), err=not output)
    if picture:
        label = "predicted" if predict else "simulated"
        plot(picture, f"{module.NAME} on {data}", names, [record], [y], label=label, warmup=warmup)


def as_csv(names: list[str], values: Floats) -> Iterator[bytes]:
    """A few rows at a time, with the shortest digits that read back as the same doubles."""
    yield ",".join(names).encode() + b"\n"
    for start in range(0, len(values), ROWS_AT_ONCE):
        text, columns = io.StringIO(), values[start : start + ROWS_AT_ONCE].T.tolist()
        csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
        yield text.getvalue().encode()
