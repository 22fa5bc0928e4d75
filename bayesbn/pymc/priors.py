"""The priors of a node's variables, under the labels and in the units of `Fit.idata`.

Each is stated on the standardised scale, where NUTS samples it, and mapped to what a user reads.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from bayesbn.arrays import Array
from bayesbn.families.response import Tensor
from bayesbn.model.coding import recode, to_user
from bayesbn.model.labelled import Part, absorbs_intercept, hides_intercept, parts
from bayesbn.model.regression import Regression
from bayesbn.priors import HALF_LOG_2PI, LogNormal, Positive, log_student, student_constant
from bayesbn.pymc.laws import Law, Mapped
from bayesbn.terms.hierarchy import Hierarchy

# The distribution of a value that is normal on a link's scale.
NORMAL_ON = {"identity": pm.Normal, "log": pm.LogNormal, "logit": pm.LogitNormal}
# PyMC gives a logit-normal variable no transform of its own.
TRANSFORMS = {"identity": None, "log": transforms.log, "logit": transforms.logodds}


def add_priors(node: Regression) -> dict[str, Tensor]:
    """Add a node's parameters, less its hierarchies', to the current model; give them by kind."""
    layout, found = parts(node), dict[str, Tensor]()
    for part in layout.values():
        pm.modelcontext(None).add_coords({d: own.tolist() for d, own in part.coords.items()})

    def positive(kind: str, prior: Positive, unit: Any = 1.0) -> None:
        if part := layout.get(kind):
            found[kind] = add_positive(part, prior, unit)

    def mapped(kind: str, law: Callable[[Regression, Part], Law], *inputs: str) -> None:
        if part := layout.get(kind):
            given = (found[name] for name in inputs if name in found)
            found[kind] = law(node, part).add(part.name, *given, dims=tuple(part.coords))

    for slot in node.scale_slots:
        positive(slot, getattr(node.priors, slot))
    mapped("coefficient", Coefficients, *node.scale_slots)
    if absorbs_intercept(node):
        mapped("cutpoint", Cutpoints, "coefficient")
    else:
        for name, prior in zip(node.response.family.auxiliaries, node.aux_priors, strict=False):
            own, part = node.response.family.parameters[name], layout[name]
            if own.link == "log":
                positive(name, prior, node.variable.scale if own.scale else 1.0)
            else:
                found[name] = NORMAL_ON[own.link](
                    part.name, **vars(prior), **_axes(part), default_transform=TRANSFORMS[own.link]
                )
    for kind in node.response.slope_kinds:
        part, prior = layout[kind], node.priors.spread
        units = node.schema.scales[list(map(node.schema.node, part.axes["parent"] or ()))]
        found[kind] = pm.Normal(part.name, prior.mu / units, prior.sigma / units, **_axes(part))
    return found


def add_positive(part: Part, prior: Positive, unit: Any) -> Tensor:
    """Add a variable that is ``unit`` times a parameter with some prior."""
    return distribution(prior)(part.name, **_stretched(prior, unit), **_axes(part))


def _axes(part: Part) -> dict[str, Any]:
    return {"dims": tuple(part.coords) or None, "shape": shape_of(part)}


def shape_of(part: Part) -> tuple[int, ...]:
    """Give the shape of a variable."""
    return tuple(map(len, part.coords.values()))


def distribution(prior: Positive) -> Any:
    """Give PyMC's class for a prior."""
    return getattr(pm, type(prior).__name__)


def _stretched(prior: Positive, unit: Any) -> dict[str, Any]:
    """Give the arguments of the prior of ``unit`` times a parameter."""
    if isinstance(prior, LogNormal):
        return {"mu": prior.mu + np.log(unit), "sigma": prior.sigma}
    powers = {"sigma": 1, "lam": -1, "beta": -1}
    return {key: value * unit ** powers.get(key, 0) for key, value in vars(prior).items()}


def tail_blocks(nodes: Sequence[Regression]) -> tuple[list[Array], Array]:
    """Number the sets of coefficients that are jointly Student-t, and give each set's ``nu``.

    Each node's numbers are shaped (unit, predictor, column), with -1 for a normal coefficient.
    """
    blocks, nu = [], list[float]()
    for node in nodes:
        blocks.append(np.full((node.n_units, node.n_predictors, node.design.width), -1))
        for tail in node.heavy_tails:
            blocks[-1][:, :, tail.columns] = len(nu) + np.arange(node.n_units)[:, None, None]
            nu += [tail.nu] * node.n_units
    return blocks, np.array(nu)


class Blocks(Law):
    """Coefficients that are normal, or Student-t in the blocks that `tail_blocks` gives.

    They are centred on their input, if they have one. ``enter`` turns an array into a tensor.
    """

    label = "StudentT"

    def __init__(
        self, sd: Array, block: Array, nu: Array, enter: Callable[[Any], Tensor] = pt.as_tensor
    ) -> None:
        used, block = np.unique(np.append(block, -1), return_inverse=True)
        block, nu, sizes = block[:-1].reshape(sd.shape), nu[used[1:]], np.bincount(block)[1:]
        constant = sum(map(student_constant, sizes, nu)) - (np.log(sd) + HALF_LOG_2PI).sum()
        self.heavy, self._constant = len(nu) > 0, enter(np.float64(constant))
        self._sd, self._block, self._nu, self._sizes = map(enter, (sd, block, nu, 1.0 * sizes))

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw normal values, and give each block a precision of its own."""
        normal = pm.Normal.dist(0, self._sd)
        if not self.heavy:
            return normal
        precision = pt.concatenate([[1.0], pm.Gamma.dist(self._nu / 2, self._nu / 2)])
        return normal / pt.sqrt(precision)[self._block]

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Add the centre."""
        return noise + sum(inputs)

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Give the joint log-density."""
        squares = ((value - sum(inputs)) / self._sd) ** 2
        if not self.heavy:
            return self._constant - squares.sum() / 2
        sums = pt.zeros(self._nu.shape[0] + 1)[self._block.ravel()].inc(squares.ravel())
        return self._constant - sums[0] / 2 + log_student(sums[1:], self._sizes, self._nu)[0].sum()


def _deviations(node: Regression, columns: slice, shape: tuple[int, ...]) -> Blocks:
    (block,), nu = tail_blocks([node])
    sd = np.broadcast_to(node.coefficient_prior[1][columns], shape)
    return Blocks(sd.copy(), block[:, :, columns], nu)


def recoding(node: Regression, inverse: bool = False, of: Hierarchy | None = None) -> Array:
    """Give the matrix that takes coefficients, or effects, to the user's coding or back."""
    return recode(node, np.eye((of or node.design).width)[None], inverse, of=of)[0]


class Linear(Mapped):
    """(..., predictor, column) noise of some shape, with a matrix for each of those two axes."""

    def __init__(self, shape: tuple[int, ...], matrix: Array, readout: Array) -> None:
        self._matrix = matrix * readout if len(readout) == 1 else matrix
        self._readout, self._size = readout, math.prod(shape)

    def _recode(self, values: Tensor, inverse: bool = False) -> Tensor:
        matrix, readout = (
            np.linalg.inv(m) if inverse else m for m in (self._matrix, self._readout)
        )
        if len(readout) > 1:
            values = pt.dot(values.mT, readout.T).mT
        return pt.dot(values, matrix.T)

    def _log_volume(self, scales: Tensor) -> Tensor:
        """Give the log-Jacobian of multiplying by some scales, and then recoding."""
        both = (self._matrix, self._readout)[: 1 + (len(self._readout) > 1)]
        each = sum(np.linalg.slogdet(matrix)[1] / len(matrix) for matrix in both)
        return self._size * (each + pt.log(scales).mean())


class Coefficients(Linear):
    """The coefficients of the population, or of each unpooled group, given any learned scales."""

    def __init__(self, node: Regression, part: Part) -> None:
        self._columns = columns = slice(int(hides_intercept(node)), None)
        self._node, self._shape = node, shape_of(part)
        # Recoding moves terms into lower ones alone, so the trailing columns stand apart.
        matrix = node.response.unit * recoding(node)[columns, columns]
        super().__init__(self._shape, matrix, node.response.readout)
        self._deviations = _deviations(node, columns, self._shape)
        self.label = "MvStudentT" if self._deviations.heavy else "MvNormal"
        centre = to_user(node, node.coefficient_prior[0])[:, columns]
        self._centre = centre[0] if part.axes["state"] is None else centre

    def _scales(self, inputs: Sequence[Tensor]) -> Tensor:
        if not self._node.scales:
            return pt.constant(1.0, dtype="float64")
        learned = self._node.scale_of[self._columns] == np.arange(len(self._node.scales))[:, None]
        units = self._shape[:1] if self._node.pooling == "none" else ()
        slots = inputs[: len(self._node.scale_slots)]
        given = pt.concatenate([own.reshape((*units, -1)) for own in slots], axis=-1)
        scales = pt.dot(given, 1.0 * learned) + ~learned.any(axis=0)
        return scales[:, None] if len(self._shape) == 3 else scales

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the deviations, before any learned scale."""
        return pt.specify_shape(self._deviations.noise(), self._shape)

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give their log-density."""
        return self._deviations.logp(noise)

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Scale and recode them."""
        return self._centre + self._recode(noise * self._scales(inputs))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return self._recode(value - self._centre, inverse=True) / self._scales(inputs)

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        return self._log_volume(self._scales(inputs))


class Cutpoints(Mapped):
    """Cutpoints, given the coefficients, from the intercept's deviation and the logs of the gaps.

    They hold the intercept at zero, which is that at the centre less the coefficients' share.
    """

    label = "Cutpoints"

    def __init__(self, node: Regression, part: Part) -> None:
        response: Any = node.response
        self._shape, self._gaps = shape_of(part), node.priors.gaps
        self._intercept = _deviations(node, slice(1), (*self._shape[:-1], 1))
        self._centre, self._shares = node.coefficient_prior[0][0, 0], recoding(node, True)[0, 1:]
        self._matrix = np.vstack(
            [-np.ones(node.n_aux + 1), response.cutpoints(np.eye(node.n_aux)).T]
        )

    def _shift(self, inputs: Sequence[Tensor]) -> Tensor:
        return (
            pt.dot(inputs[0], self._shares)[..., None] if len(self._shares) else 0
        ) - self._centre

    def _spacings(self) -> Tensor:
        size = (*self._shape[:-1], self._shape[-1] - 1)
        return distribution(self._gaps).dist(**vars(self._gaps), size=size)

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the intercept and the gaps."""
        both = pt.concatenate([self._intercept.noise(), pt.log(self._spacings())], axis=-1)
        return pt.specify_shape(both, self._shape)

    def start(self, shape: Any) -> Tensor:
        """Start at typical gaps."""
        return pt.zeros(shape)[..., 1:].set(math.log(self._gaps.typical))

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give their log-density."""
        logs = noise[..., 1:]
        gaps = pm.logp(self._spacings(), pt.exp(logs)) + logs
        return self._intercept.logp(noise[..., :1]) + gaps.sum()

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Add the gaps up."""
        return pt.dot(noise[..., 1:].set(pt.exp(noise[..., 1:])), self._matrix) + self._shift(
            inputs
        )

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        both = pt.dot(value - self._shift(inputs), np.linalg.inv(self._matrix))
        return both[..., 1:].set(pt.log(both[..., 1:]))

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`. The matrix has determinant 1."""
        return noise[..., 1:].sum()
