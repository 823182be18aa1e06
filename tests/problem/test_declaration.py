"""The problem solved is the one declared, whatever changes later and whatever a subclass overrides."""

import multiprocessing
import pickle
import threading
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from models import nearest, own, sample

import cvx_expconcave as ce
from cvx_expconcave import datasets, portfolio
from cvx_expconcave.domains.limits import Limit


def ones(**options):
    return ce.ERM(options.pop("loss", ce.Squared()), np.ones((5, 1)), [8] * 5, **options)


@pytest.mark.parametrize("form", [lambda w, cap: w <= cap, lambda w, cap: cp.exp(w) <= cap])
def test_a_parameter_is_read_at_each_solve_and_a_fit_keeps_its_own(form):
    cap = cp.Parameter(name="cap")
    problem = ones(domain=ce.Constraints(lambda w: [form(w, cap)]))
    with pytest.raises(ce.DataError, match="'cap' has no value"):
        problem.solve()
    cap.value = 2.0
    first = problem.solve()
    cap.value = 1.5
    assert problem.solve().w < first.w - 0.2
    for fit in (first, pickle.loads(pickle.dumps(first))):
        for w in (fit.leave_one_out().weights, fit.problem.without(0).solve("conic").w):
            np.testing.assert_allclose(w, first.w[0])
        model = fit.problem.to_cvxpy()
        assert model.solve("CLARABEL") == pytest.approx(first.objective)


SETTINGS = {"strength": 1.0}


def pull(z, y):
    return SETTINGS["strength"] * cp.square(z - y)


def test_a_fit_keeps_the_variables_that_its_functions_read(monkeypatch):
    scale, parameter = np.ones(1), cp.Parameter(nonneg=True, value=1.0)
    smooth = lambda z, y: 2 * scale * (z - y), lambda z, y: 2 * scale + 0 * z
    problems = [
        ones(loss=ce.CustomLoss(pull)),
        ones(loss=ce.CustomLoss(lambda z, y: scale[0] * cp.square(z - y), *smooth)),
        ones(loss=ce.CustomLoss(lambda z, y: parameter * cp.square(z - y))),
        ones(regularizer=ce.Regularizer(lambda w: scale[0] * cp.norm1(w), 0)),
        ones(regularizer=ce.Regularizer(lambda w: cp.sum(cp.huber(w, parameter)), 0)),
        ones(domain=ce.Constraints(lambda w: [cp.norm(2 * w) <= scale])),
    ]
    fits = [problem.solve() for problem in problems]
    before = [fit.leave_one_out().weights for fit in fits]
    scale[0] = parameter.value = 3.0
    monkeypatch.setitem(SETTINGS, "strength", 3.0)
    for problem, fit, weights in zip(problems, fits, before):
        np.testing.assert_allclose(fit.leave_one_out().weights, weights)
        np.testing.assert_allclose(fit.problem.solve().w, fit.w)
        assert abs(problem.solve().w - fit.w) > 0.1


def test_an_online_run_keeps_its_problem():
    cap, pull = cp.Parameter(value=1.0), [1.0]
    derivatives = lambda z, y: 2 * pull[0] * (z - y), lambda z, y: 2 * pull[0] + 0 * z
    loss = ce.CustomLoss(lambda z, y: pull[0] * cp.square(z - y), *derivatives)
    learner = ce.online.OnlineNewtonStep(loss, ce.Constraints(lambda w: [w <= cap]))
    run = learner.run(np.ones((5, 1)), [8] * 5)
    cap.value = pull[0] = 3.0
    assert run.regret == pytest.approx(run.losses.sum() - 5 * 7**2)


def test_a_change_that_no_copy_can_keep_out_is_refused():
    class Settings:
        strength = 1.0

    fit = ones(loss=ce.CustomLoss(lambda z, y: Settings.strength * cp.square(z - y))).solve()
    Settings.strength = 2.0
    with pytest.raises(ce.DataError, match="has changed"):
        fit.leave_one_out()


def test_a_function_may_hold_what_cannot_be_copied():
    lock = threading.Lock()
    assert ones(loss=ce.CustomLoss(lambda z, y: lock and cp.abs(z - y))).solve().w == pytest.approx(5)


def test_an_unchanged_declaration_is_compiled_once():
    problem = ones(domain=ce.Constraints(lambda w: [cp.exp(w) <= (t := own(1)), t <= 2]))
    assert problem.solve().problem.region is problem.without(0).solve().problem.region


# Subclasses.


class Doubled(ce.Squared):
    value = staticmethod(lambda z, y: (z - 2 * y) ** 2)
    slope = staticmethod(lambda z, y: 2 * (z - 2 * y))
    curvature = staticmethod(lambda z, y: 2 + 0 * z)


class Restated(ce.Squared):
    def expression(self, z, y):
        return cp.square(z - 2 * y)


class Complete(Doubled, Restated):
    pass


@pytest.mark.parametrize("loss", [Restated(), Complete()], ids=repr)
def test_a_subclass_of_a_loss_has_its_own_minimiser(loss):
    fit = ones(loss=loss).solve()
    assert fit.w == pytest.approx(160 / 11)
    np.testing.assert_allclose(fit.leave_one_out().weights, 128 / 9)


def test_a_subclass_with_formulas_and_no_expression_is_refused():
    with pytest.raises(ce.DataError, match="curvature and slope and value but not its expression"):
        ones(loss=Doubled())


def test_subclasses_of_regularisers():
    class Sparse(ce.Regularizer):
        def __init__(self, strength):
            super().__init__(lambda w: strength * cp.norm1(w), 0)

    class Shifted(ce.Ridge):
        def expression(self, w):
            return cp.sum_squares(w - 1) / 2

    problem = nearest([5, 3], regularizer=Sparse(1))
    np.testing.assert_allclose(problem.solve().w, [4, 2])
    np.testing.assert_allclose(problem.with_regularizer(Sparse(4)).solve().w, [1, 0])
    np.testing.assert_allclose(problem.with_regularizer(Shifted()).solve().w, [3, 2])


class Given(ce.Domain):
    def __init__(self, *limits):
        self.given = list(limits)

    def limits(self, columns):
        return self.given


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([Limit("a", "l1", [1], np.zeros(0)), Limit("b", "l1", [1], np.array([1, 0]))], [1, 0]),
        ([Limit("a", "l2", [1], np.array([0, 3]))], [5 / 34**0.5, 3 - 3 / 34**0.5]),
        ([Limit("a", "l2", [1], np.zeros(0)), Limit("b", "l1", [9], np.array([0, 3]))], [1, 0]),
        ([Limit("a", "upper", [1], [0]), Limit("a", "lower", [2], [1])], [1, 2]),
    ],
)
@pytest.mark.parametrize("engine", ["newton", "conic"])
def test_the_limits_of_a_subclass_of_domain(limits, expected, engine):
    domain = Given(*limits)
    fit = nearest([5, 0], domain=domain).solve(engine)
    domain.given = []
    for w in (fit.w, fit.problem.solve().w):
        np.testing.assert_allclose(w, expected, atol=1e-9)


def test_a_ridge_with_a_cautious_modulus_is_still_a_ridge():
    cautious = type("Cautious", (ce.Ridge,), {"modulus": 0.0})(3.0)
    assert nearest([8.0], regularizer=cautious).solve().w == pytest.approx([2])


def test_a_loss_keeps_the_settings_of_its_class():
    class Scaled(ce.Loss):
        scale = 1.0

        def value(self, z, y):
            return self.scale * (z - y) ** 2 / 2

        def slope(self, z, y):
            return self.scale * (z - y)

        def curvature(self, z, y):
            return self.scale + 0 * z

        def expression(self, z, y):
            return self.scale * cp.square(z - y) / 2

    fit = ce.ERM(Scaled(), [[1.0], [1.0]], [2, 4]).solve()
    Scaled.scale = 0.1
    assert fit.leave_one_out().weights.ravel() == pytest.approx([2, 1])


def test_a_loss_may_read_a_lock_of_multiprocessing():
    settings = SimpleNamespace(scale=3.0, lock=multiprocessing.Lock())
    loss = ce.CustomLoss(lambda z, y: settings.scale * cp.square(z - y) / 2)
    assert ce.ERM(loss, [[1.0]], [4]).solve().w == pytest.approx([3])


def test_a_backtest_measures_regret_under_the_limits_that_it_ran_with():
    cap, market = cp.Parameter(value=0.3), datasets.synthetic(300, 4)
    best = portfolio.BestRebalanced(ce.Simplex() & ce.Constraints(lambda w: [w <= cap]))
    result = portfolio.backtest(market, {"best": best})
    cap.value = 1.0
    assert result.summary()["regret"].item() == pytest.approx(0, abs=1e-9)


def test_a_distribution_keeps_its_loss_and_its_domain():
    size = cp.Parameter(nonneg=True, value=0.2)
    loss, domain = ce.CustomLoss(lambda z, y: size * cp.square(z - y)), ce.Constraints(lambda w: [w <= size])
    source = ce.studies.Distribution(loss, *sample("squared"), domain=domain)
    size.value = 5.0
    assert source.excess(source.optimum) == 0
    assert ce.ERM(ce.Squared(), source.X, source.y, domain=source.domain).solve().w.max() == 0.2


def test_portfolios_take_no_subclass_for_its_parent():
    class Lasso(ce.Ridge):
        def expression(self, w):
            return cp.norm1(w)

    class Loose(ce.Simplex):
        def limits(self, columns):
            return ce.Box(0, 0.3).limits(columns)

    with pytest.raises(ce.DataError, match="plain Ridge"):
        portfolio.WalkForward(100, 50, regularizer=Lasso(5.0))
    assert portfolio.growth_optimal(datasets.synthetic(120, 5), Loose()).w.sum() == pytest.approx(1)
