"""Show how mogp's time and memory grow with the number of outputs, on the simulated task."""

from experiments.harness import measure
from experiments.options import make_parser, positive_integer
from experiments.report import heading, markdown_table


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--outputs", nargs=2, type=positive_integer, default=[1000, 10_000], metavar=("FEW", "MANY"))
    options = parser.parse_args()

    few, many = (
        {"outputs": size, **measure("simulated", "gprn-given", size, options.repeats)} for size in options.outputs
    )
    print(markdown_table([few, many]))
    print(f"\nRatios of {many['outputs']:,} outputs to {few['outputs']:,}:\n")
    for key in ("sweep_seconds", "fit_seconds", "predict_seconds", "peak_megabytes"):
        print(f"- {heading(key)}: {many[key] / few[key]:.2f} times")


if __name__ == "__main__":
    main()
