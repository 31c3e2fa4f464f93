"""The `kernels` command."""

from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output


def kernels(
    kind: Annotated[
        str | None, typer.Option(help="Show only this kind, such as attention.")
    ] = None,
    registries: options.Registries = None,
    operators: options.Operators = None,
    as_json: options.Json = False,
    everything: options.Everything = False,
) -> None:
    """List the kernels that the registries hold."""
    from iron_analyze.report.kernels import print_kernels

    found = iron_analyze.kernels(registries=registries, operators=operators, kind=kind)
    if as_json:
        output.print_json([kernel.to_dict() for kernel in found])
    else:
        print_kernels(output.page(), found, everything or kind is not None)
