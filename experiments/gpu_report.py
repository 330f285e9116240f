"""What the replayed GPU benchmark measures and prints."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

SQUARE = 8192  # the side of the matrices that show a card's rate


def fastest(work: Callable[[], Any]) -> float:
    """Seconds. `work` must wait for the device."""
    return min(timeit.repeat(work, number=1, repeat=6))


def log_loss(Y: Any, mean: Any, variance: Any) -> float:
    Y, mean, variance = map(np.asarray, (Y, mean, variance))
    return float(0.5 * np.mean(np.log(2 * np.pi * variance) + (Y - mean) ** 2 / variance))


def print_report(
    rows: list[dict[str, Any]], device: str, shape: tuple[int, int, int], side: int, square_seconds: float
) -> None:
    """The first row is mogp's. A sweep is credited only with its two N x P x R products."""
    (N, P, R), own = shape, rows[0]
    print(f"On {device}, with N = {N:,}, P = {P:,} and R = {R:,}:", *rows, sep="\n")
    rates = {
        f"A {side:,}-square product": 2 * side**3 / square_seconds,
        "The sweep's two products alone": 4 * N * P * R / own["product_seconds"],
    }
    sweep = 4 * N * P * R / own["sweep_seconds"]
    print(f"A sweep runs at {sweep / 1e9:,.1f} GFLOP/s.")
    for name, rate in rates.items():
        print(f"{name}: {rate / 1e9:,.1f} GFLOP/s, of which a sweep reaches {sweep / rate:.0%}.")
