"""The `demo` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

import mogp
from mogp.cli import options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.destinations import check_destinations, write_figure


def demo(
    figure: Annotated[Path, typer.Option(metavar="FILE", help="The figure to write.")] = Path("mogp-demo.png"),
    outputs: Annotated[int, typer.Option(min=1, help="The number of outputs to simulate.")] = 1000,
    log_dir: options.LogDir = None,
) -> None:
    """Fit simulated data, print held-out scores and draw the fit."""
    from matplotlib.backend_bases import FigureCanvasBase

    if figure.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise typer.BadParameter("End its name in .png, .pdf or .svg.", param_hint="--figure")
    check_destinations([], files={"--figure": figure}, folders={"--log-dir": log_dir})
    import_tensorflow_quietly()
    from mogp import datasets, metrics, plot

    X, Y, X_test, Y_test = datasets.simulate(num_outputs=outputs)
    model = mogp.GPRN(num_latents=4)
    start = time.perf_counter()
    model.fit(X, Y, log_dir=log_dir)
    print(f"Fitted {outputs:,} outputs on {len(X):,} rows in {time.perf_counter() - start:.1f} s.")
    prediction = model.predict_distribution(X_test)
    mean, variance = prediction.mean, prediction.variance
    print(f"Scores on {len(X_test):,} held-out rows:")
    print(f"  SMSE      {metrics.smse(Y_test, mean, Y):6.3f}  (lower is better; the training mean scores 1)")
    print(f"  MSLL      {metrics.msll(Y_test, mean, variance, Y):6.3f}  (lower is better; a fixed Gaussian scores 0)")
    print(f"  Coverage  {metrics.coverage(Y_test, *prediction.interval(0.95)):6.1%}  (of 95% intervals)")
    write_figure(figure, plot.overview(model, X_test, Y_test))
    say(f"Wrote {figure}")
