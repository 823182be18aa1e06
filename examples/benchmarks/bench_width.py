"""Every feature through every interface, at a usual size and at ten times that. There is no peer here."""

import contextlib
import io
import tempfile
import tracemalloc
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from harness import design, labels, our_time
from problems import active_domains
from scipy import sparse
from typer.testing import CliRunner

import cvx_expconcave as ce
from cvx_expconcave.cli.app import app

ROWS, COLUMNS = 20_000, 12
HUBER = ce.CustomLoss(lambda z, y: cp.huber(z - y))


def grid(random, rows):
    """Each loss on each domain, as (loss, domain, work)."""
    X, scores = design(random, rows, COLUMNS)
    y = labels(random, scores)
    for loss, data in (
        (ce.Squared(), (X, scores + random.normal(size=rows))),
        (ce.Logistic(), (X, y)),
        (ce.SquaredHinge(), (X, y)),
        (ce.Poisson(), (X, random.poisson(np.exp(scores / 2)))),
        (ce.PortfolioLog(), (np.exp(random.normal(size=X.shape) / 50),)),
    ):
        base = ce.Simplex() if isinstance(loss, ce.PortfolioLog) else ce.Reals()
        free = ce.ERM(loss, *data, domain=base).solve().w
        if isinstance(loss, ce.PortfolioLog):
            spread = ce.Constraints(lambda w: [cp.norm(w - 1 / COLUMNS) <= 0.1])
            domains = {
                "cap": ce.Simplex(0.15),
                "groups": base & ce.Groups("abc" * 4, max=0.35),
                "turnover": base & ce.Constraints(lambda w: [cp.norm1(w - 1 / COLUMNS) <= 0.3]),
                "cone": base & spread,
            }
        else:
            domains = {name: pair[0] for name, pair in active_domains(np.random.default_rng(0), free).items()}
        for name, domain in {"none": base, **domains}.items():
            yield type(loss).__name__, name, ce.ERM(loss, *data, domain=domain)


def features(random, rows, folder):
    X, scores = design(random, rows, COLUMNS)
    y, real = labels(random, scores), scores + random.normal(size=rows)
    ball, weight, thin = (
        ce.L2Ball(1),
        random.exponential(size=rows),
        sparse.csr_array(X * (random.random(X.shape) < 0.1)),
    )
    wide = sparse.random_array((rows, 30_000), density=1e-3, rng=random, format="csr")
    elastic = ce.Regularizer(lambda w: rows / 50 * cp.norm1(w) + cp.sum_squares(w) / 2, 1)
    grouped = ce.Regularizer(lambda w: rows / 50 * (cp.norm(w[:6]) + cp.norm(w[6:])), 0)
    table, prices = folder / "table.csv", folder / "prices.csv"
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(table, index=False)
    market = np.exp(random.normal(size=(rows // 10, COLUMNS)).cumsum(axis=0) / 100) * 50
    pd.DataFrame(market, pd.date_range("1990", periods=len(market), name="date")).add_prefix("s").to_csv(
        prices
    )
    classifier = ce.estimators.ConstrainedLogisticRegression

    def folds(*arguments, **settings):
        return lambda: ce.ERM(*arguments, **settings).solve().leave_one_out()

    def command(*arguments):
        def run():
            with contextlib.redirect_stderr(io.StringIO()):
                assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0

        return run

    options = "--target", "label", "--ball", 1, "--no-intercept"  # so that the audit runs every check
    return {
        "Folds with weights and an intercept": folds(
            ce.Logistic(), X, y, sample_weight=weight, intercept=True
        ),
        "Folds on sparse rows": folds(ce.Logistic(), thin, y),
        "Folds with an elastic net": folds(ce.Logistic(), X, y, regularizer=elastic),
        "Folds with a group lasso": folds(ce.Logistic(), X, y, regularizer=grouped),
        "Fit on 30,000 sparse columns": lambda: ce.ERM(ce.Logistic(), wide, y, domain=ball).solve(),
        "Fit of a smooth expression": lambda: ce.ERM(HUBER, X, real).solve(),
        "Its folds": folds(HUBER, X, real),
        "Fit of one with a kink, on a twentieth": lambda: ce.ERM(
            ce.CustomLoss(lambda z, y: cp.abs(z - y)), X[::20], real[::20]
        ).solve(),
        "Fit and audit": lambda: ce.audit(ce.ERM(ce.Logistic(), X, y, domain=ball).solve()),
        "Online run and audit": lambda: ce.audit(ce.online.OnlineNewtonStep(ce.Logistic(), ball).run(X, y)),
        "Estimator": lambda: classifier(ball).fit(X, y),
        'Estimator, `strength="loo"`': lambda: classifier(ce.NonNegative(), "loo").fit(X, y),
        "Estimator, 100 intervals": lambda: (
            ce.estimators.ConstrainedRidge(ball).fit(X, real).predict_interval(X[:100])
        ),
        "Command, `fit` from CSV": command("fit", table, *options),
        "Command, `audit` from CSV": command("audit", table, *options),
        "Command, `backtest`, on a tenth": command("backtest", prices, "--kind", "prices"),
    }


def measure(work):
    """Milliseconds, and the peak of the memory that Python allocates, in MB."""
    seconds = our_time(work, budget=0.1)[0]
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1e3 * seconds, peak / 1e6


def comparisons(random):
    sizes = ROWS, 10 * ROWS
    lines = [
        f"| Loss | Domain | Fit and folds, {sizes[0]:,} × {COLUMNS}: ms | {sizes[1]:,} rows: ms |",
        "|---" * 4 + "|",
    ]
    for (loss, name, small), (_, _, large) in zip(*(grid(random, rows) for rows in sizes)):
        times = (our_time(lambda p=p: p.solve().leave_one_out(), budget=0.1)[0] for p in (small, large))
        lines.append(
            f"| {loss} | {name} | " + " | ".join(f"{1e3 * seconds:,.0f}" for seconds in times) + " |"
        )
    yield "\n".join(lines)
    measured = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            measured.append(
                {name: measure(work) for name, work in features(random, rows, Path(folder)).items()}
            )
    lines = [f"| Work | {sizes[0]:,} rows: ms | MB | {sizes[1]:,} rows: ms | MB |", "|---" * 5 + "|"]
    for name in measured[0]:
        lines.append(
            f"| {name} | " + " | ".join(f"{figure:,.0f}" for size in measured for figure in size[name]) + " |"
        )
    yield "\n".join(lines)
