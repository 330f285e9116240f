"""The `mogp` command. It parses, calls the library and prints.

Imports are most of a short run. So each command imports pandas and the library only once it is called, and TensorFlow
only once its files and columns are known to be good.
"""

import typer

from mogp.cli.compare import compare
from mogp.cli.console import plain_messages
from mogp.cli.demo import demo
from mogp.cli.fitting import fit, impute
from mogp.cli.option_groups import with_option_groups
from mogp.cli.predicting import predict, sensitivity, update
from mogp.cli.report import report
from mogp.cli.volatility import volatility

app = typer.Typer(
    help="Multi-output Gaussian processes: fit tables, predict, and fill gaps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, fit, predict, impute, update, sensitivity, compare, volatility, report):
    app.command()(with_option_groups(command))


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 1 for a problem with the data or a file, 2 for wrong usage."""
    with plain_messages():
        app(arguments, prog_name="mogp")
