import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from portfolio_cases import (
    ASSETS,
    CAP,
    LIMITS,
    SECTOR_CAP,
    all_strategies,
    count_shares,
    limited_strategies,
    limits_in_cvxpy,
    random_prices,
)

import cvx_expconcave as ce
from cvx_expconcave import portfolio as pf
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.portfolio.mandate import Mandate

seeds = st.integers(0, 10**6)
few = settings(max_examples=10)


def run(prices, strategies, cost=0.0):
    return pf.backtest(pf.Market.from_prices(prices, max_gap=4), strategies, cost)


@few
@given(seeds, st.booleans(), st.integers(10, 38))
def test_changing_the_future_changes_no_earlier_weight(seed, ragged, now):
    prices = random_prices(seed, ragged=ragged)
    moved, vanished = prices.copy(), prices.iloc[: now + 2].copy()
    moved.iloc[now + 1 :] *= np.random.default_rng(seed).uniform(0.5, 2, moved.iloc[now + 1 :].shape)
    vanished.iloc[now + 1 :, :3] = np.nan
    first, *others = (run(data, all_strategies()).weights for data in (prices, moved, vanished))
    chosen_by_now = slice(None, prices.index[now + 1])  # the period that ends in the first changed row too
    for name, weights in first.items():
        for other in others:
            np.testing.assert_allclose(
                other[name][chosen_by_now], weights[chosen_by_now], 0, 1e-13, err_msg=name
            )


def test_hindsight_strategies_fail_that_test_and_say_so():
    prices = random_prices(0)
    moved = prices.copy()
    moved.iloc[-1, prices.iloc[-1].div(prices.iloc[0]).argmin()] *= 50
    strategies = {"asset": pf.BestAsset(), "rebalanced": pf.BestRebalanced(), "uniform": pf.Uniform()}
    first, second = run(prices, strategies), run(moved, strategies)
    peeked = tuple(name for name in strategies if not first.weights[name].equals(second.weights[name]))
    assert peeked == first.hindsight == ("asset", "rebalanced")
    assert repr(first).count("(hindsight)") == 2


@few
@given(seeds, st.booleans())
def test_the_ledger_agrees_with_counting_shares(seed, ragged):
    prices = random_prices(seed, ragged=ragged)
    result = run(prices, all_strategies() | {"best": pf.BestRebalanced(LIMITS), "asset": pf.BestAsset()})
    traded = prices.iloc[-len(result.market) - 1 :]
    for name, weights in result.weights.items():
        counted = count_shares(traded, weights.to_numpy(), 0)
        np.testing.assert_allclose(result.wealth[name], counted, 1e-12, 1e-15)
        for cost in (1e-3, 1e-5):
            counted = count_shares(traded, weights.to_numpy(), cost)
            second_order = 2 * cost**2 * result.turnover[name].sum()
            np.testing.assert_allclose(
                result.with_cost(cost).wealth[name], counted, second_order + 1e-12, 1e-15
            )


@few
@given(seeds, st.booleans())
def test_chosen_weights_lie_in_the_domain(seed, ragged):
    strategies = limited_strategies(LIMITS) | {
        "best": pf.BestRebalanced(LIMITS),
        "grid": pf.Universal(LIMITS, grid=6),
    }
    result = run(random_prices(seed, ragged=ragged), strategies)
    market = result.market
    for name, frame in result.weights.items():
        weights, traded = frame.to_numpy(), result.turnover[name].to_numpy() > 0
        chosen = weights[traded & (market.tradable == market.listed).all(axis=1)]
        assert len(chosen) and weights.min() >= 0
        np.testing.assert_allclose(chosen.sum(axis=1), 1, 1e-12)
        assert chosen.max() <= CAP + 1e-12 and chosen[:, :2].sum(axis=1).max() <= SECTOR_CAP + 1e-12, name


@few
@given(seeds)
def test_no_asset_is_traded_without_a_price(seed):
    result = run(random_prices(seed, ragged=True), all_strategies() | {"best": pf.BestRebalanced()})
    market = result.market
    for name, frame in result.weights.items():
        weights = frame.to_numpy()
        drifted = weights * market.relatives / (1 + result.returns[name].to_numpy()[:, None]).clip(1e-300)
        drifted = np.vstack([np.zeros(len(ASSETS)), drifted[:-1]])
        halted = market.listed & ~market.tradable
        assert not weights[~market.listed].any(), name
        np.testing.assert_allclose(weights[halted], drifted[halted], 0, 1e-12, err_msg=name)


def test_a_custom_cone_binds_every_strategy():
    cone = ce.Constraints(lambda w: [cp.norm(w - 1 / 6) <= 0.1])
    prices = random_prices(3, periods=14)
    prices.iloc[10, 0] = np.nan
    result = run(prices, limited_strategies(cone) | {"best": pf.BestRebalanced(cone)})
    distances = {name: np.linalg.norm(w - 1 / 6, axis=1) for name, w in result.weights.items()}
    assert all(d[result.turnover[name] > 0].max() <= 0.1 + 1e-9 for name, d in distances.items())
    assert distances["ONS"].max() == pytest.approx(0.1)


@few
@given(seeds, st.sampled_from([None, LIMITS]))
def test_orders_move_to_the_nearest_tradable_portfolio(seed, domain):
    random, mandate = np.random.default_rng(seed), Mandate(domain, False, Columns(tuple(ASSETS)))
    for _ in range(6):  # one mandate throughout, since each answer starts from the last
        target, pins = random.dirichlet(np.full(6, 0.3)), np.full(6, np.nan)
        held = random.permutation(6)[:2]
        pins[held] = random.uniform(0, 0.2) * np.array([1, random.integers(2)])
        w = cp.Variable(6)
        limits = [cp.sum(w) == 1, w[held] == pins[held], *(limits_in_cvxpy(w) if domain else [w >= 0])]
        problem = cp.Problem(cp.Minimize(cp.sum_squares(w - target)), limits)
        problem.solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13)
        np.testing.assert_allclose(mandate.nearest(target, pins), w.value, atol=1e-6)
