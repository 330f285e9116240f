"""The planner: which solver fits a table, and every threshold of size that picks one method over another.

Everything here is a pure function of shapes and settings, so the same call fits the same model on any machine.
N rows, P outputs, Q nodes, G patterns of gaps, R features of one output's weights.
"""

from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

SOLVERS = {
    "dense": "full kernels, with each output's own process integrated out",
    "sparse": "inducing points",
    "wide": "inducing points, in chunks of outputs",
    "long": "inducing points, over a stream of rows",
    "tasks": "inducing points, a few tasks at a time",
    "local": "every row, by spectra or by nearest neighbours",
    "lmc": "constant weights, with the latents integrated out",
    "exact": "one kernel, on its full covariance matrix",
    "mcmc": "posterior sampling, from a variational start",
}
GAPS_THAT_MATTER = 0.01  # as a share of the cells
BATCHED = ("wide", "long", "tasks")  # these fit the kernels on a sample, and never hold the table whole
WITH_SITES = ("sparse", "dense")  # these take known errors and output kinds


@dataclass(frozen=True)
class Shape:
    """What the planner knows of a table."""

    rows: int
    outputs: int
    inputs: int = 1
    cells: int | None = None  # that are observed. Counted for tasks and for few outputs, with empty rows left out
    is_long_form: bool = False  # given a cell a row, with `tasks=`
    has_dates: bool = False
    needs_local: bool = False  # if a survey found cycles, or detail that inducing points cannot resolve

    @property
    def size(self) -> int:
        return int(self.rows) * int(self.outputs)  # which cannot overflow, as NumPy's integers can

    @property
    def has_gaps(self) -> bool:
        """Enough for filling them to be the likely job."""
        return self.cells is not None and self.cells <= (1 - GAPS_THAT_MATTER) * self.size


@dataclass(frozen=True)
class Request:
    """What a model's settings ask of the planner. None leaves a choice to it."""

    solvers: tuple[str, ...]  # that can fit the model; the first serves where no other is better
    num_nodes: int = 1  # the fewest that the fit needs
    precision: str = "auto"
    name: str | None = None
    backend: str = "auto"
    sample_size: int | None = None
    batch_size: int | None = None
    searches: bool = False  # whether the number of nodes is to be chosen
    stacks: bool = False  # whether the settings leave room for an average with exact regressions
    exact_values: int = 0  # rows times nodes, up to which the first solver is exact, and is kept


@dataclass(frozen=True)
class Plan:
    solver: str
    precision: str = "auto"  # of large products: "float32", "float64", or "auto" for float32 where the noise allows
    backend: str = "auto"  # "numpy", "tensorflow", or "auto" for `choose_backend`
    stacks: bool = False  # whether exact regressions are averaged with the network
    dense_nodes: int = 0  # the most nodes that the dense solver takes on
    local_nodes: int = 0  # the most that the local solver does
    sample_size: int = 0  # the outputs, rows or tasks on which a batched solver fits the kernels
    batch_size: int = 0  # and those in each of its batches


def make_plan(shape: Shape, request: Request) -> Plan:
    request = replace(request, stacks=request.stacks and request.name is None and stack_sizes(shape)[0] > 0)
    solver = request.name or _solver(shape, request)
    plan = Plan(solver, request.precision, request.backend, request.stacks and solver in ("dense", "sparse"))
    if solver == "dense":
        return replace(plan, dense_nodes=max(_dense_nodes(shape, request.stacks), request.num_nodes))
    if solver == "local":
        return replace(plan, local_nodes=_local_nodes(shape))
    if solver in BATCHED:
        sample, batch = _sample_and_batch(solver, shape)
        return replace(plan, sample_size=request.sample_size or sample, batch_size=request.batch_size or batch)
    return plan


def _solver(shape: Shape, request: Request) -> str:
    """The first of these that suits the table and can fit the model; or else the model's usual one."""
    suits = {
        "tasks": shape.is_long_form and not makes_a_table(shape),
        "local": shape.needs_local or _is_gappy_series(shape, request),
        "long": shape.rows > WHOLE_ROWS,
        "wide": _is_wide(shape),
        "dense": _suits_dense(shape, request),
    }
    return next((name for name in suits if suits[name] and name in request.solvers), request.solvers[0])


# ---- NumPy or TensorFlow, and in which precision ----

# An eager TensorFlow operation costs tens of microseconds before any arithmetic, which would be most of a small fit.
# Its threads and its GPU repay that beyond so many features at all the rows, or multiplications N (R P + R²).
NUMPY_FEATURE_VALUES, NUMPY_WORK = 2_000_000, 2e9
FLOAT64_WORK = 2e7  # below, single precision saves less than the casts cost

# A GPU waits for each operation's launch, and for each number that is read back. These sizes are estimates.
GPU_CELLS, GPU_ROWS, GPU_EXACT_ROWS = 2_000_000, 50_000, 2000


def gains_from_gpu(shape: Shape, solver: str | None = None) -> bool:
    """Whether a fit by this solver, or a prediction, is large enough. A few tasks at a time never are."""
    return solver != "tasks" and (
        shape.size >= GPU_CELLS or shape.rows >= (GPU_EXACT_ROWS if solver == "exact" else GPU_ROWS)
    )


# From a gigabyte of results on, the means of many noisy outputs are worth summing in single precision.
BULK_CELLS = 2**26


def choose_backend(plan: Plan, shape: Shape, num_features: int, num_node_points: int = 0) -> tuple[str, str]:
    """The backend and the precision of all the algebra on a table, once its inducing points have been counted."""
    rows, widest = int(shape.rows), max(num_features, num_node_points)
    work = rows * (num_features * int(shape.outputs) + widest**2)
    name = "numpy" if rows * widest <= NUMPY_FEATURE_VALUES and work <= NUMPY_WORK else "tensorflow"
    is_single = plan.precision == "float32" or (plan.precision == "auto" and work > FLOAT64_WORK)
    return name if plan.backend == "auto" else plan.backend, "float32" if is_single else "float64"


# ---- Whole or in batches ----

# Beyond these, a sample settles the kernels as well as the whole table does, in a fraction of the time and memory.
WHOLE_OUTPUTS, WHOLE_ROWS, WHOLE_CELLS = 4096, 100_000, 50_000_000
SAMPLE_OUTPUTS, SAMPLE_ROWS, SAMPLE_TASKS = 1024, 8192, (16, 256)
BATCH_ROWS, BATCH_TASKS = 4096, 64
CHUNK_CELLS, CHUNK_OUTPUTS = 4_000_000, (512, 4096)  # a chunk's temporaries then stay in the cache
FEW_OUTPUTS = 32  # can be correlated in full
MOST_ROWS, MOST_PATTERNS = 2_000_000, 20_000  # of a table that is held whole
FEW_TASKS, FEW_TASK_CELLS = 64, 500_000  # within both, tasks make one table however few inputs they share
MOSTLY_EMPTY = 0.25  # the share of observed cells below which an output's own rows are cheaper than the table's


def is_large(shape: Shape) -> bool:
    """Whether a table should stay where it is, on disk or in its own precision, until the plan is known."""
    return shape.rows > WHOLE_ROWS or _is_wide(shape)


def _is_wide(shape: Shape) -> bool:
    return shape.outputs > WHOLE_OUTPUTS or (shape.size > WHOLE_CELLS and shape.outputs > SAMPLE_OUTPUTS)


def makes_a_table(shape: Shape) -> bool:
    """Whether tasks are better fitted as the columns of one table than each on its own inputs."""
    return not is_mostly_empty(shape) or (shape.outputs <= FEW_TASKS and shape.size <= FEW_TASK_CELLS)


def is_mostly_empty(shape: Shape) -> bool:
    return shape.cells is not None and shape.cells < MOSTLY_EMPTY * shape.size


def _sample_and_batch(solver: str, shape: Shape) -> tuple[int, int]:
    if solver == "wide":
        return SAMPLE_OUTPUTS, _clipped(CHUNK_CELLS // shape.rows, *CHUNK_OUTPUTS)
    if solver == "tasks":  # as many as have about a sample's rows between them
        return _clipped(SAMPLE_ROWS * int(shape.outputs) // (shape.cells or shape.size), *SAMPLE_TASKS), BATCH_TASKS
    return SAMPLE_ROWS, BATCH_ROWS


def _clipped(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


# ---- Local or not ----

# With fewer rows, full kernels resolve everything in seconds, and spectra and neighbourhoods are poorly determined.
LOCAL_SERIES_ROWS, LOCAL_MAP_ROWS = 300, 1000
LOCAL_INPUTS, LOCAL_DATED_INPUTS = 4, 12  # in more dimensions no site has close neighbours, unless time gives it some
LOCAL_CELLS = 100_000_000  # about 10 GB while it is fitted
LOCAL_FULL_OUTPUTS, LOCAL_NODES, LOCAL_ROWS_PER_NODE = 256, 64, 8  # a full mixing takes P² numbers, and N P² operations
SURVEY_OUTPUTS, SURVEY_CELLS = 64, 16_000_000
EXACT_GP_ROWS = 5000  # a step on one kernel's full matrix then takes seconds


def may_hide_detail(shape: Shape, request: Request) -> bool:
    """Whether the rows are too many to be fitted exactly, and close enough for their neighbours to say more."""
    has_rows = shape.rows >= (LOCAL_SERIES_ROWS if shape.inputs == 1 else LOCAL_MAP_ROWS)
    has_neighbours = shape.inputs <= (LOCAL_DATED_INPUTS if shape.has_dates else LOCAL_INPUTS)
    is_exact = shape.rows * max(min(request.num_nodes, shape.outputs), 1) <= request.exact_values
    return has_rows and has_neighbours and not is_exact


def surveyed_outputs(shape: Shape, request: Request) -> int:
    """How many outputs to survey for `Shape.needs_local`: none, unless the local solver could take the table."""
    is_held = (
        shape.size <= LOCAL_CELLS
        and shape.outputs <= WHOLE_OUTPUTS
        and (not shape.is_long_form or makes_a_table(shape))
    )
    is_open = request.name is None and "local" in request.solvers and may_hide_detail(shape, request) and is_held
    return min(shape.outputs, SURVEY_OUTPUTS, SURVEY_CELLS // shape.rows + 1) * (is_open or request.name == "local")


def _is_gappy_series(shape: Shape, request: Request) -> bool:
    """However smooth it is: on inducing points, a GPRN hands shared signal to its mean processes, and fills badly."""
    is_sparse_network = "dense" in request.solvers and not _suits_dense(shape, request)
    is_gappy = shape.inputs == 1 and 1 < shape.outputs <= FEW_OUTPUTS and shape.has_gaps and not is_mostly_empty(shape)
    return is_sparse_network and is_gappy and surveyed_outputs(shape, request) > 0


def _local_nodes(shape: Shape) -> int:
    """One for each output; or else so few that what they leave of the outputs is nearly independent."""
    if shape.outputs <= min(LOCAL_FULL_OUTPUTS, shape.rows // LOCAL_ROWS_PER_NODE):
        return shape.outputs
    return min(LOCAL_NODES, shape.outputs // 4, shape.rows // (2 * LOCAL_ROWS_PER_NODE))


# ---- Dense or sparse ----

DENSE_WORK = 1.2e10  # (P + Q³) N³: about half a second a step on two cores
# Beside exact regressions it is worth less, unless there are gaps to fill: the most work, and the most outputs.
STACKED_DENSE_LIMITS = {True: (2e9, FEW_OUTPUTS), False: (4e7, 8)}
SEARCHED_DENSE_NODES = 4  # their cost is cubic


def may_update_densely(shape: Shape, num_nodes: int) -> bool:
    """An update takes few steps, so it may go to twice the rows that a fit would."""
    return num_nodes <= _dense_nodes(replace(shape, rows=shape.rows // 2))


def searched_dense_nodes(num_outputs: int, has_gaps: bool) -> int:
    """Each output has a process of its own, so a node for each gains only where they must fill each other's gaps."""
    return _clipped(num_outputs - (not has_gaps), 1, SEARCHED_DENSE_NODES)


def _suits_dense(shape: Shape, request: Request) -> bool:
    """A search must have room for all the nodes that it would try on fewer rows."""
    wanted = searched_dense_nodes(shape.outputs, shape.has_gaps) if request.searches else request.num_nodes
    return wanted <= _dense_nodes(shape, request.stacks)


def _dense_nodes(shape: Shape, is_beside_stack: bool = False) -> int:
    if is_beside_stack and shape.inputs * shape.outputs > (shape.cells or shape.size):
        return 0  # the outputs' own lengthscales would outnumber their values
    work, outputs = STACKED_DENSE_LIMITS[shape.has_gaps] if is_beside_stack else (DENSE_WORK, FEW_OUTPUTS)
    spare = work / max(float(shape.rows), 1) ** 3 - shape.outputs
    return int(spare ** (1 / 3)) if spare > 0 and shape.outputs <= outputs else 0


# ---- Exact regressions beside the network ----

STACK_ROWS, STACK_CELLS = 12_000, 4_000_000
STACK_POINTS, STACK_FEATURES, STACK_WORK = (256, 1024), 6_000_000, 6e8  # M; N M; and N M P
STACK_POINTS_PER_INPUT = 200
STACK_KERNELS, SMALL_STACK_WORK = (6, 14), 1e9  # the larger number while they take less than this, as J N M (M + P)
SCREENED_ROWS, SCREENED_OUTPUTS, SCREENED_BLOCKS = 500, 48, 4  # the part of a table on which all kernels are tried
EXACT_PATTERNS, MOST_BLOCKS = 4, 40  # of gaps. With more, like patterns share a block of rows


def stack_sizes(shape: Shape, num_blocks: int = 1) -> tuple[int, int]:
    """The most points of an exact regression, which are none for too large a table, and the most kernels."""
    most = min(STACK_FEATURES / shape.rows, STACK_WORK / shape.size, STACK_POINTS[1] / num_blocks ** (1 / 3))
    if shape.rows > STACK_POINTS[1]:  # so many rows of few inputs that need more points go to the local solver
        most = min(most, STACK_POINTS_PER_INPUT * shape.inputs)
    points = min(_clipped(int(most), *STACK_POINTS), shape.rows)
    kernels = _clipped(int(SMALL_STACK_WORK / (shape.rows * points * (points + shape.outputs))), *STACK_KERNELS)
    return points * (shape.rows <= STACK_ROWS and shape.size <= STACK_CELLS), kernels


# ---- Within the search ----

MOST_NODES, MOST_NODES_BESIDE_STACK = 32, 8  # exact regressions on principal components do the work of more
SCARCE_VALUES = 25  # of an output, which are too few to judge its errors by
MOST_SCARCE_OUTPUTS = 64  # whose variances are checked one by one. More inform the priors that they share
FEWEST_ROWS, FEW_ROWS = 6, 80  # to hold any out; and up to which a fit to the rest is unlike the fit to all
TRIAL_OUTPUTS, TRIAL_POINTS = 400, 256  # a large table's candidates are compared on a part of it, and on fewer points


def is_scarce(counts: np.ndarray) -> np.ndarray:
    """Of each output, by its number of values."""
    return (counts < SCARCE_VALUES) & (counts < counts.max() / 2)


def trial_rows(shape: Shape, is_censored: bool) -> int:
    """More where a row holds few cells, or censored ones, each of which says little of a correlation."""
    return max(6000 if is_mostly_empty(shape) else 1000, is_censored * 12_000 // max(shape.outputs, 3))


# ---- Within the sparse solver ----

# Limits on the inducing points that are chosen unasked, which keep a sweep's cost in hand.
FEWEST_POINTS, MOST_POINTS = 16, 512  # of one kernel
NODE_POINTS, WEIGHT_POINTS = 8192, 256  # of all the nodes, and of all the varying weights of an output
FEATURE_VALUES = 100_000_000  # rows times features, on either side
FACTOR_VALUES = 250_000_000  # in the eigenvectors of all patterns of gaps: 2 GB
WIDE_MEANS = 64_000_000  # values in a wide table's weights, or twice as many as Y has
TASK_FACTOR_VALUES = 100_000_000  # in the eigenvectors of all the tasks
BATCHED_NODE_POINTS = 2048  # of all the nodes, whose joint covariance is factorised after each batch of rows or tasks
UPDATED_POINTS = 4096  # of one kernel, that updates may bring it to
EXACT_INPUTS = 512  # distinct inputs, up to which independent processes end with all of them as inducing points
FEW_PATTERNS, FEW_PATTERN_ROWS = 32, 40_000  # within either, a factorisation for each pattern costs little
# Inducing values of all the nodes. Between these, q(u) is joint only where factorising it would lose much of the ELBO.
ALWAYS_JOINT, NEVER_JOINT = 128, 1600


def pools_gaps(shape: Shape, num_patterns: int) -> bool:
    """Whether all outputs share one eigenbasis, in place of a factorisation for each pattern of gaps."""
    are_many = num_patterns > FEW_PATTERNS and num_patterns * int(shape.rows) > FEW_PATTERN_ROWS
    return are_many and not is_mostly_empty(shape)


def most_features(solver: str, shape: Shape, num_bases: int = 1) -> float:
    """The largest R that is chosen unasked, where the outputs keep `num_bases` eigenbases of R² numbers each."""
    if solver == "tasks":
        return sqrt(TASK_FACTOR_VALUES / shape.outputs)
    copies = 8 if solver == "long" else 1  # a stream keeps the sums of two passes too
    for_means = max(2 * shape.rows, WIDE_MEANS / shape.outputs) if solver == "wide" else inf
    return min(sqrt(FACTOR_VALUES / (copies * num_bases)), for_means)


# ---- Within the LMC solver ----

LMC_JOINT_VALUES = 3600  # of the latents, that one factorisation takes, once. Within it the posterior is exact
LMC_TILE_CELLS, LMC_MOST_TILES = (
    1000,
    5,
)  # the most cells in a tile, and the most such tiles that parameters are fitted to
LMC_DENSE_ADVANTAGE = 24  # LAPACK works on triangles, no features are differentiated, and the steps are fewer
LMC_JOINT_COST = 6e9  # N R² of a step that keeps the covariance between latents
LMC_FEWEST_LENGTHSCALES, LMC_ROWS_PER_LENGTHSCALE = 8, 40
LMC_FEW_OUTPUTS = 100  # more tell the latents apart
LMC_OUTPUTS_PER_LATENT = 8  # with so many, each complete row measures the latents on its own


def own_lengthscales(shape: Shape) -> int:
    """How many inputs each kernel may weigh anew, after the pilot. More only fit noise, and cost their cube."""
    return max(shape.rows // LMC_ROWS_PER_LENGTHSCALE, LMC_FEWEST_LENGTHSCALES)


def may_unmix(shape: Shape, num_latents: int) -> bool:
    """Whether a complete table is large enough to be projected on its latents, which are then fitted one by one."""
    return shape.outputs >= LMC_OUTPUTS_PER_LATENT * num_latents and shape.rows >= 2 * num_latents


# ---- Within the sampler ----

SAMPLED_EXACT_INPUTS = 32  # distinct inputs, up to which all of them are inducing points
SAMPLED_PATTERNS = 16  # of gaps, each of which costs a stored draw an eigenbasis. Beyond, the gaps are filled in
# A mass matrix spans so many values of one factor, and the variances of so many outputs. It costs their cube.
MASS_NODE_VALUES, MASS_OUTPUTS = 600, 100
PERSISTENT_GRADIENTS = 20  # with fewer for ten draws, constant weights carry their momentum between trajectories


def sampled_dense_nodes(num_outputs: int) -> int:
    """The most that are chosen unasked. Thousands of gradients each cost their cube, and a last one is unidentified."""
    return _clipped(num_outputs - 1, 1, 3)


def sampled_gradients(work: float) -> int:
    """How many a chain may take for ten draws, if one costs so many multiplications."""
    return _clipped(int(5e8 / (work + 8e6)), 8, 60)
