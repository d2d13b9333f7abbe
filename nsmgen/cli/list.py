"""`nsmgen list`: the names in the library, each with the first sentence of its description."""

import re
from itertools import takewhile

import click

from nsmgen.cli.options import json_option, print_json
from nsmgen.support.resources import SPECS, library_names


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the specs in the built-in library. Any command takes these names as SPEC."""
    summaries = {name: _summary(name) for name in library_names()}
    if as_json:
        print_json(summaries)
    else:
        width = max(map(len, summaries))
        click.echo("\n".join(f"{name:{width}}  {text}" for name, text in summaries.items()))


def _summary(name: str) -> str:
    lines = (SPECS / f"{name}.nsm").read_text(encoding="utf-8").splitlines()
    comment = takewhile(lambda line: line.startswith("# "), lines)
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(line[2:] for line in comment))[0]
