"""`nsmgen new`: a copy of a spec, to edit."""

from pathlib import Path

import click

from nsmgen.support.errors import UserError
from nsmgen.support.files import write_atomically
from nsmgen.support.resources import read_spec


@click.command()
@click.argument("name")
@click.option(
    "--from", "spec", metavar="SPEC", default="elman", show_default=True, help="The spec to copy."
)
def command(name: str, spec: str) -> None:
    """Write NAME.nsm, a copy of a spec to start from."""
    path = Path(name.removesuffix(".nsm") + ".nsm")
    if path.name == ".nsm":
        raise click.BadParameter(f"{name!r} has no file name in it", param_hint="NAME")
    if path.exists():
        raise UserError(f"{path} exists already; choose another name")
    text, _ = read_spec(spec)
    write_atomically(path, text)
    click.echo(click.format_filename(path))
