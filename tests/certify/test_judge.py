"""The judge catches a compiler that goes wrong."""

from dataclasses import replace

import cvxpy as cp
import pytest
from models import nearest, own, sample

import cvx_expconcave as ce
from cvx_expconcave.domains import recognition
from cvx_expconcave.expressions import exact
from cvx_expconcave.folds import stages
from cvx_expconcave.qp import build


@pytest.mark.parametrize(
    ("factor", "complaint"), [(1 + 1e-6, r"breaks c\[1\]"), (1 - 1e-6, r"held back by c\[1\]")]
)
def test_a_constraint_that_is_recognised_wrongly(monkeypatch, factor, complaint):
    honest = recognition.as_limits
    monkeypatch.setattr(
        recognition, "as_limits", lambda *given: [replace(k, value=k.value * factor) for k in honest(*given)]
    )
    with pytest.raises(ce.ConvergenceError, match=complaint):
        nearest([0, 4], lambda w: {"c": 2 * w <= 1}).solve()


def test_a_limit_that_is_lost(monkeypatch):
    monkeypatch.setattr(build, "_polytope", lambda limits, *sizes: build.PolytopeRegion(limits[:1], *sizes))
    with pytest.raises(ce.ConvergenceError, match=r"breaks Box.upper\[1\]"):
        nearest([0, 4], domain=ce.Box(0, 1)).solve()


def test_a_domain_that_is_lost(monkeypatch):
    monkeypatch.setattr(recognition, "as_limits", lambda *given: [])
    with pytest.raises(ce.ConvergenceError, match="domain of an atom"):
        nearest([0, -4], lambda w: [0 * cp.log(w[1]) <= 1]).solve()


@pytest.mark.parametrize(
    "problem",
    [
        nearest([50.0], regularizer=ce.Regularizer(lambda w: cp.sum(cp.abs(w) ** 1.2345), 0)),
        ce.ERM(ce.CustomLoss(lambda z, y: cp.abs(z - y) ** 1.2345 + cp.abs(z)), [[1.0]], [50]),
        nearest([50.0], lambda w: [cp.abs(w) ** 1.2345 <= (t := own(1, nonneg=True)), t <= 20]),
    ],
)
@pytest.mark.filterwarnings("ignore:Power atom")
def test_an_atom_that_is_compiled_roughly(monkeypatch, problem):
    monkeypatch.setattr(exact, "exact", list)
    with pytest.raises(ce.ConvergenceError, match="as it was declared"):
        problem.solve()


@pytest.mark.parametrize(
    "options",
    [
        {"domain": ce.L2Ball(0.1)},
        {"domain": ce.Constraints(lambda w: [cp.abs(w) <= (t := own(4)), cp.sum(t) <= 0.1])},
        {"regularizer": ce.Regularizer(lambda w: 9 * cp.norm1(w), 0)},
    ],
)
def test_folds_that_go_wrong(monkeypatch, options):
    honest, fit = stages.iterate, ce.ERM(ce.Squared(), *sample("squared"), **options).solve()
    monkeypatch.setattr(
        stages, "iterate", lambda *given: (folds := honest(*given))._replace(points=2 * folds.points)
    )
    with pytest.raises(ce.ConvergenceError, match="as it was declared"):
        fit.leave_one_out()
