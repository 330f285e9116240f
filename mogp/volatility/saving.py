"""The records of a forecaster's file, as in `mogp.io.records`. A Wishart process holds a regression's too."""

from mogp.io.records import RECORDS, Record

FORECASTER_RECORDS = RECORDS | {
    "forecaster": Record(
        "mogp.volatility.state:ForecasterState",
        "engine tails parameters converged notes schema calendar num_rows last_seen history convention pending lags "
        "prices left_out",
        units="sizes",
    ),
    "convention": Record("mogp.volatility.units:Convention", "scale differenced noted_scale"),
    "lagged moments": Record(
        "mogp.volatility.lags:LaggedMoments",
        "basis variances previous products was_seen num_rows num_returns num_pairs",
    ),
    "last prices": Record("mogp.volatility.prices:LastPrices", "stale_after levels dates moves run repeats changes"),
    "calendar": Record("mogp.volatility.dates:Calendar", "last step shift longest_closure"),
    "recalibrated": Record(
        "mogp.volatility.recalibration:Recalibrated",
        "floored tails realised expected num_days histogram num_waiting",
    ),
    "floored": Record("mogp.volatility.rare:Floored", "filter limits floors latest usual"),
    "filter": Record(
        "mogp.volatility.filtering:Filter",
        "dynamics weights information size fast_noise slow_noise common nodes alarm counts",
    ),
    "dynamics": Record(
        "mogp.volatility.dynamics:Dynamics",
        "size_gain size_decay noise_gain noise_decay noise_drift common_gain common_decay common_from_market node_gain "
        "market_gain node_decay node_from_common leverage weight_drift slow_mixing weight_gain weight_mixing "
        "weight_decay noise_bound node_bound noise_offset excess_freedom day_spread",
    ),
    "jumps": Record("mogp.volatility.tails:Jumps", "freedom day_spread market_spread market_skew"),
    "student": Record("mogp.volatility.tails:Student", "freedom"),
    "recursion": Record(
        "mogp.volatility.recursions:Recursion", "margins products constant news memory limit shrinkage"
    ),
    "margins": Record("mogp.volatility.recursions:Margins", "variances constant news bad_news memory"),
    "window": Record("mogp.volatility.recursions:Window", "rows shrinkage"),
    "wishart particles": Record(
        "mogp.volatility.wishart_paths:WishartParticles",
        "draws schema window seed rows dates num_steps num_later origins processes",
    ),
    "wishart draws": Record(
        "mogp.volatility.wishart_draws:WishartDraws",
        "features coefficients amplitudes means processes first_row variances memories day_variance",
    ),
    "knot features": Record("mogp.volatility.wishart_draws:KnotFeatures", "kernel knots"),
}
