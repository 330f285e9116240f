"""The file format: the name and the fields of every record, and the class that each is read into.

Tags and field names are what files hold, so changing one needs a new format and a migration. A class or an attribute
can be moved or renamed freely, if its entry here follows. A class is imported only when its record is read.
"""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any, Self


class Record:
    """`names` are the fields that `home`, a "module:Class", calls by the same name; `renamed` gives field="attribute".

    A field that a file lacks takes the class's default. `prepare` names a method that gives the object to be written.
    """

    def __init__(self, home: str, names: str = "", *, prepare: str | None = None, **renamed: str) -> None:
        self.home, self._prepare = home, prepare
        self.attributes = {name: name for name in names.split()} | renamed

    @classmethod
    def mirroring(cls, kind: type) -> Self:
        """A dataclass as it is today, for what only the same version will read."""
        return cls(home_of(kind), " ".join(field.name for field in fields(kind)))

    def values(self, instance: Any) -> dict[str, Any]:
        instance = getattr(instance, self._prepare)() if self._prepare else instance
        return {name: getattr(instance, attribute) for name, attribute in self.attributes.items()}

    def build(self, values: dict[str, Any]) -> Any:
        return resolve_name(self.home)(**{self.attributes[name]: value for name, value in values.items()})


def home_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


_TABLES = {
    "model": Record(
        "mogp.prediction.fitted:FittedModel",
        "schema scaling posterior fingerprints typical_inputs row_keys outliers extents strayed widenings",
    ),
    "placed model": Record(
        "mogp.prediction.placed:PlacedModel",
        "schema scaling posterior fingerprints typical_inputs row_keys outliers extents strayed widenings places "
        "krigings",
    ),
    "output places": Record("mogp.data.places:OutputPlaces", "coordinates kinds on_globe"),
    "classifier": Record(
        "mogp.models.classifier:FittedClassifier",
        "schema classes posterior log_evidence converged optima prior_is_given",
    ),
    "schema": Record(
        "mogp.data.schema:Schema",
        "input_names output_names time_inputs num_outputs is_vector zoned_inputs categories grid "
        "input_spans output_spans globe input_quantiles unseen",
    ),
    "globe": Record("mogp.data.globe:Globe", "longitude latitude meridian"),
    "scaling": Record("mogp.prediction.scaling:Scaling", "centre scale logged modelled kinds floors"),
    "output kind": Record("mogp.prediction.kinds:OutputKind", "name positions offset power bend"),
}
_PRIORS = {
    "tied": Record("mogp.kernels.tied:Tied", "kernel ties"),
    "stationary": Record("mogp.kernels.stationary:Stationary", "family centre spread parameters"),
    "two_scale": Record("mogp.kernels.two_scale:TwoScale", "long short log_odds"),
    "convolved": Record("mogp.kernels.convolved:Convolved", "latent centre dimensions log_widths"),
    "wrapped": Record("mogp.kernels.gpflow_kernel:GPflowKernel", "kernel centre spread units position"),
    "basis": Record(
        "mogp.inducing.basis:Basis", "kernel points nugget jitter_is_signal pinned_whitener", prepare="pinned"
    ),
    "term": Record("mogp.inducing.prior:Term", "function basis learned"),
    "prior": Record("mogp.inducing.prior:Prior", "bases terms log_variances"),
    "processes": Record(
        "mogp.inducing.processes:Processes", "X seen kernels log_variances log_noise offset pooled site_variances"
    ),
}
_POSTERIORS = {
    "weights": Record("mogp.posteriors.weights:WeightPosterior", "prior means variances eigenvectors groups scales"),
    "nodes": Record(
        "mogp.posteriors.nodes:NodePosterior", "prior mean covariances noise offsets gains noise_covariances"
    ),
    "network": Record("mogp.posteriors.network:NetworkPosterior", "weights nodes noise"),
    "wide": Record("mogp.posteriors.wide:WidePosterior", "prior parts_of_factors nodes variance_factors nested"),
    "dense": Record("mogp.posteriors.dense:DensePosterior", "weights mean_processes nodes mean covariance alpha"),
    "calibrated": Record(
        "mogp.posteriors.calibrated:Calibrated",
        "posterior new_rows gaps nested_share nested_prior nested_means",
    ),
    "widening": Record("mogp.posteriors.widened:Widening", "output points centre spread knots variances"),
    "row kriging": Record("mogp.posteriors.row_kriging:RowKriging", "kriging outputs offsets scales deviations"),
    "kriging": Record("mogp.local.kriging:Kriging", "points lenders parameters variance"),
    "placed": Record(
        "mogp.posteriors.placed:PlacedPosterior",
        "posterior is_borrower neighbours weights variances loadings usual row_kernel row_share",
    ),
    "independent": Record("mogp.posteriors.independent:IndependentPosterior", "parts owners"),
    "mixing": Record("mogp.posteriors.lmc:MixingPosterior", "nodes offsets weights noise"),
    "convolved mixing": Record("mogp.posteriors.lmc:ConvolvedPosterior", "nodes offsets weights noise classes"),
    "exact": Record("mogp.posteriors.exact:ExactPosterior", "signal white scale optima X Y"),
    "sparse": Record(
        "mogp.posteriors.exact:SparsePosterior",
        "signal white scale optima points outputs means factors pinned_whitener",
        prepare="pinned",
    ),
    "mixture": Record("mogp.inference.mcmc.posterior:SampledPosterior", "run pinned_whiteners", prepare="pinned"),
    "average": Record("mogp.posteriors.average:Average", "members positions tables"),
    "sites": Record("mogp.posteriors.classifier:ClassPosterior", "signal link X y precision shift"),
}
# The keys of a run's chains, traces and draws are part of the format too.
_CHAINS = {
    "run": Record(
        "mogp.inference.mcmc.run:Run",
        "target watched chains table bound seed batches capped traces draws diagnostics tunings",
    ),
    "inducing target": Record(
        "mogp.inference.mcmc.inducing:InducingTarget",
        "priors log_node_noise pools pooled groups freedom sweep moves_hyperparameters units set_aside",
    ),
    "dense target": Record(
        "mogp.inference.mcmc.dense:DenseTarget", "weights mean_processes nodes moves_hyperparameters"
    ),
    "watched": Record("mogp.inference.mcmc.watched:Watched", "rows outputs partners"),
    "store": Record("mogp.inference.mcmc.store:Store", "capacity stride offered blocks"),
    "diagnostics": Record("mogp.inference.mcmc.diagnostics:Diagnostics", "r_hat bulk tail"),
}
_HELD = "prior warp filled gap_variances num_shown varies inflation gap_inflation"
_LOCAL = {
    "series": Record("mogp.posteriors.series:SeriesPosterior", f"{_HELD} grid trend signal"),
    "map": Record("mogp.posteriors.maps:MapPosterior", f"{_HELD} sites places"),
    "series prior": Record(
        "mogp.local.series:SeriesPrior",
        "mixing spectra variances band_starts coherence_roots rotation innovation_variances modulations is_causal",
    ),
    "map prior": Record("mogp.local.vecchia:MapPrior", "mixing scales shares groups sizes"),
    "local mixing": Record("mogp.local.mixing:LatentMixing", "unmixing weights"),
    "spectra": Record("mogp.local.spectra:Spectra", "materns cycles"),
    "modulation": Record("mogp.local.modulation:Modulation", "form width num_phases weights roots"),
    "scales": Record("mogp.local.scales:Scales", "centre spread time periods families metrics"),
    "time grid": Record("mogp.local.grid:TimeGrid", "origin tick is_open"),
    "warp": Record("mogp.local.warp:Warp", "is_root low centre scale"),
    "ledger": Record("mogp.local.chunked:ChunkedArray", "pieces"),
}
_AVERAGES = {
    "averaged": Record("mogp.posteriors.averaged:AveragedPosterior", "members weights lead"),
    "stacked": Record(
        "mogp.posteriors.stacked:StackedPosterior", "X Y kernels blocks scale levels loadings gap_errors gap_variances"
    ),
    "block": Record(
        "mogp.posteriors.stacked:StackedBlock", "outputs coefficients spectra choices alone ratios scales noise"
    ),
    "error scale": Record("mogp.posteriors.stacked:ErrorScale", "kernel points coefficients"),
    "spectrum": Record("mogp.posteriors.eigenbasis:KernelSpectrum", "kernel points transform values"),
    "viewed": Record(
        "mogp.kernels.viewed:ViewedKernel", "view trend family metric roughness shortening knots optimism"
    ),
    "view": Record("mogp.kernels.viewed:InputView", "origin width centre spread axes"),
}
RECORDS = _AVERAGES | _TABLES | _PRIORS | _POSTERIORS | _LOCAL | _CHAINS
