"""How near the audit's best bound is to the measured stability, on ordinary fits to real data.

The columns are raw, and all but the portfolios have an intercept. The data ship with scikit-learn and
statsmodels, except the markets, which are used if CVX_EXPCONCAVE_DATA names a folder that has them.
"""

import numpy as np
from problems import market
from sklearn import datasets
from statsmodels import datasets as tables

import cvx_expconcave as ce


def table(name):
    data = getattr(tables, name).load_pandas()
    return data.exog.drop(columns="const", errors="ignore"), data.endog


def regressions():
    """Each has the data's name, the loss, X, y and any other arguments. The default here is no ridge."""
    diabetes = datasets.load_diabetes(return_X_y=True, scaled=False)
    cancer, (wine, grape) = datasets.load_breast_cancer(return_X_y=True), datasets.load_wine(return_X_y=True)
    (affairs, time), (visits, count), (stars, passes) = table("fair"), table("randhie"), table("star98")
    election = tables.anes96.load_pandas().data
    voters, vote = election.drop(columns="vote"), election["vote"]
    ridge, pupils = {"regularizer": ce.Ridge(1)}, passes.sum(axis=1)
    return [
        ("diabetes", ce.Squared(), *diabetes, {}),
        ("diabetes, nonnegative", ce.Squared(), *diabetes, {"domain": ce.NonNegative()}),
        ("diabetes, L1 ball", ce.Squared(), *diabetes, {"domain": ce.L1Ball(10)}),
        ("Longley", ce.Squared(), *table("longley"), {}),
        ("diabetes", ce.Huber(60), *diabetes, {}),
        ("Engel", ce.Huber(150), *table("engel"), {}),
        ("breast cancer, ridge", ce.Logistic(), *cancer, ridge),
        ("wine, ball", ce.Logistic(), wine, grape == 1, {"domain": ce.L2Ball(1)}),
        ("affairs", ce.Logistic(), affairs, time > 0, {}),
        ("1996 election", ce.Logistic(), voters, vote, {}),
        ("1996 election", ce.SquaredHinge(), voters, vote, {}),
        ("breast cancer, ridge", ce.SquaredHinge(), *cancer, ridge),
        ("RAND health visits", ce.Poisson(), visits, count, {}),
        ("Scottish vote", ce.Gamma(), *table("scotland"), {}),
        ("affairs", ce.Tweedie(1.5), affairs, time, {}),
        ("STAR exams", ce.Binomial(), stars, passes.iloc[:, 0] / pupils, {"sample_weight": pupils}),
    ]


def problems():
    for name, loss, X, y, more in regressions():
        yield name, ce.ERM(loss, X, y, intercept=True, **{"regularizer": ce.Ridge(0)} | more)
    for name in "djia", "msci", "tse", "nyse-o":
        if (relatives := market(name)) is not None:
            yield (
                name.upper(),
                ce.ERM(ce.PortfolioLog(), relatives, domain=ce.Simplex(), regularizer=ce.Ridge(0)),
            )


def comparisons(random):
    lines, ratios = ["| Data | Loss | Size | Stability | Best bound over it |", "|---" * 5 + "|"], []
    for name, problem in problems():
        report = ce.audit(problem.solve(), "observed")
        assert report.ok
        ratios.append(1 / report.best_bound.tightness)
        size, loss = "{:,} × {}".format(*problem.shape), type(problem.loss).__name__
        lines.append(f"| {name} | `{loss}` | {size} | {report.stability:.3g} | {ratios[-1]:.2f}× |")
    yield "\n".join(lines)
    yield f"Over {len(ratios)} fits the median is {np.median(ratios):.2f}×, and the worst {max(ratios):.2f}×."
