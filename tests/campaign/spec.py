"""A problem with a built-in loss and domain, as plain data, and its declaration to the library."""

from dataclasses import dataclass, field, fields, replace

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import expit

import cvx_expconcave as ce

LOSSES = {
    "squared": ce.Squared(),
    "logistic": ce.Logistic(),
    "hinge": ce.SquaredHinge(),
    "portfolio": ce.PortfolioLog(),
    "poisson": ce.Poisson(),
}
GLM_LOSSES = {
    "gamma": ce.Gamma(),
    "tweedie": ce.Tweedie(1.25),
    "binomial": ce.Binomial(),
    "huber": ce.Huber(1),
}
# The same losses as a user would write them: the expression, then two derivatives.
FORMULAS = {
    "squared": (lambda z, y: cp.square(z - y) / 2, lambda z, y: z - y, lambda z, y: np.ones_like(z)),
    "logistic": (
        lambda z, y: cp.logistic(-cp.multiply(y, z)),
        lambda z, y: -y * expit(-y * z),
        lambda z, y: expit(z) * expit(-z),
    ),
    "hinge": (
        lambda z, y: cp.square(cp.pos(1 - cp.multiply(y, z))),
        lambda z, y: -2 * y * np.maximum(1 - y * z, 0),
        lambda z, y: 2.0 * (y * z < 1),
    ),
    "poisson": (
        lambda z, y: cp.exp(z) - cp.multiply(y, z),
        lambda z, y: np.exp(z) - y,
        lambda z, y: np.exp(z),
    ),
}


@dataclass
class Spec:
    """Σ weight·loss + (ridge/2)‖w‖² + lasso·‖w − center‖₁.

    It is subject to bounds, Aw ≤ b, an optional Σw = total, and two balls around the centre.
    """

    loss: str
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    ridge: float
    intercept: bool = False
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    A: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    b: np.ndarray = field(default_factory=lambda: np.zeros(0))
    total: float | None = None
    l1: float = np.inf
    l2: float = np.inf
    lasso: float = 0.0
    center: np.ndarray | float = 0.0
    offset: np.ndarray | None = None
    # How it is put to the library, which must not change the answer.
    cones: bool = False
    sparse: bool = False
    loss_form: str = (
        "built-in"  # or "expression", "derivatives" beside it, or "opaque", which cannot be traced
    )
    options: dict = field(default_factory=dict)  # of `solve`
    refits: bool = False  # whether each fold is likely to cost as much as the fit

    @property
    def design(self):
        return np.column_stack([self.X, np.ones(len(self.X))]) if self.intercept else self.X

    @property
    def offsets(self):
        return np.zeros(len(self.X)) if self.offset is None else self.offset

    def padded(self, entries, fill=0.0):
        """An entry for each weight (`fill` in place of None), and `fill` for the intercept."""
        entries = np.broadcast_to(fill if entries is None else entries, self.X.shape[1])
        return np.append(entries, [fill] * self.intercept)

    @property
    def rows(self):
        """A, with a column for the intercept."""
        return np.pad(self.A.reshape(-1, self.X.shape[1]), ((0, 0), (0, int(self.intercept))))

    @property
    def affords_every_fold(self):
        n, d = self.X.shape
        if self.refits or self.loss_form == "opaque" or (self.cones and n > 40):
            return False
        if n < d and d > 100:  # unless the row space applies, the folds are refitted
            return self.ridge > 0 and not self.lasso and self.lower is None and self.l1 == np.inf
        if self.sparse and not self.ridge > 1e-3:  # rare columns, nearly unpenalised, mean many refits
            return n <= 200
        return n * d <= 30_000 or (d <= 30 and n >= 100 * d)

    def without(self, row):
        return replace(self, weight=self.weight * (np.arange(len(self.X)) != row))

    def solve(self):
        return declare(self).solve(**self.options)

    @property
    def summary(self):
        stated = {
            "intercept": self.intercept,
            "bounds": self.lower is not None,
            "rows": len(self.b),
            "l1": self.l1 < np.inf,
            "l2": self.l2 < np.inf,
            "lasso": self.lasso,
            "offset": self.offset is not None,
            "cones": self.cones,
            "sparse": self.sparse,
            self.loss_form: self.loss_form != "built-in",
        }
        words = [self.loss, "{} × {}".format(*self.X.shape), f"ridge {self.ridge:g}"]
        return ", ".join([*words, *filter(stated.get, stated), *self.options.values()])

    def __str__(self):
        with np.printoptions(threshold=60, edgeitems=2, precision=4, linewidth=110):
            lines = [f"{item.name} = {getattr(self, item.name)}" for item in fields(self)]
        return "\n".join([self.summary, *lines])


def _declared_loss(spec):
    if spec.loss_form == "built-in":
        return (LOSSES | GLM_LOSSES)[spec.loss]
    expression, *derivatives = FORMULAS.get(spec.loss, [lambda z, y: -cp.log(z)])
    if spec.loss_form == "opaque":
        return ce.CustomLoss(lambda z, y: sparse.eye_array(len(y)) @ expression(z, y))
    return ce.CustomLoss(expression, *derivatives * (spec.loss_form == "derivatives"))


def declare(spec):
    domain = ce.Box(spec.lower, spec.upper)
    if len(spec.b):
        domain &= ce.Polyhedron(spec.A, spec.b)
    if spec.total is not None:
        domain &= ce.Polyhedron(A_eq=np.ones((1, spec.X.shape[1])), b_eq=[spec.total])
    balls = [(order, radius) for order, radius in ((1, spec.l1), (2, spec.l2)) if radius < np.inf]
    center, lasso, ridge = spec.center, spec.lasso, spec.ridge
    if spec.cones:  # the factor hides that these are built-in balls
        domain &= ce.Constraints(lambda w: [cp.norm(2 * w, order) <= 2 * radius for order, radius in balls])
    elif np.any(center):
        domain &= ce.Constraints(lambda w: [cp.norm(w - center, order) <= size for order, size in balls])
    else:
        domain &= ce.L1Ball(spec.l1) & ce.L2Ball(spec.l2)
    net = ce.Regularizer(lambda w: lasso * cp.norm1(w - center) + ridge / 2 * cp.sum_squares(w), ridge)
    return ce.ERM(
        _declared_loss(spec),
        sparse.csr_array(spec.X) if spec.sparse else spec.X,
        None if spec.loss == "portfolio" else spec.y,
        domain=domain,
        regularizer=net if lasso else ce.Ridge(ridge),
        sample_weight=spec.weight,
        intercept=spec.intercept,
        offset=spec.offset,
    )
