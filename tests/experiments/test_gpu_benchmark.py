"""The GPU benchmark runs, on the CPU and at a small size."""

from experiments import gpu


def test_it_reports_a_wide_fit_and_a_series(capsys):
    gpu.main(["--device", "cpu", "--tasks", "wide", "series_1000", "--rows", "40", "--outputs", "4100", "--profile"])
    header, _, wide, series = capsys.readouterr().out.strip().splitlines()
    assert "share_of_product_rate" in header and "mogp: wide" in wide and "mogp: series_1000" in series
    assert "nan" not in wide
