"""`nsmgen export`: a spec or a fitted model to a .c and .h pair."""

from pathlib import Path

import click

from nsmgen.cli.options import dtype_option, json_option, print_json, settings_option
from nsmgen.cli.outputs import folder_option, write_generated
from nsmgen.cli.sources import read_spec_or_fitted
from nsmgen.emit.export import export


@click.command()
@click.argument("source", metavar="SPEC_OR_MODEL")
@folder_option
@dtype_option
@settings_option
@json_option
def command(source: str, folder: Path, dtype: str, settings: dict[str, str], as_json: bool) -> None:
    """Write DIR/<stem>.c and .h: the initial state, one step and its linearisation, in C99.

    The code uses no heap and no library but libm. The parameters are constants in it: a fitted
    model's values, or a spec's starts.
    """
    model = read_spec_or_fitted(source, settings)
    files = {folder / name: text for name, text in export(model, Path(source).stem, dtype).items()}
    write_generated(files)
    if as_json:
        print_json({"files": list(map(str, files))})
    else:
        click.echo("\n".join(map(click.format_filename, files)))
