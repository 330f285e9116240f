"""The `mogp` command. It parses, calls the library and prints."""

from mogp.cli.commands import app
from mogp.cli.compare import compare
from mogp.cli.console import plain_messages
from mogp.cli.report import report
from mogp.cli.volatility import volatility

app.command()(compare)
app.command()(volatility)
app.command()(report)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 1 for a problem with the data or a file, 2 for wrong usage."""
    with plain_messages():
        app(arguments, prog_name="mogp")
