"""The published experiments, run again beside their published figures: `python -m experiments.reproduce`."""
