"""`fit` against scikit-learn and hand-written cvxpy; its limits and its outputs."""

import csv
import re
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from command_line import answer, patients, refusal, run, saved
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import scale

import cvx_expconcave as ce
from cvx_expconcave.cli.output import strict

LIMITS = """
ball = 2.5
upper = 2

[bounds]
A = { min = -0.25 }

[groups]
"first two" = { columns = ["a", "B b"], max = 1 }
last = { columns = ["b_b", "c", "d"], min = -9, max = 9 }

[rows.order]
coefficients = { c = 1, d = -2 }
min = 0.5
"""


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(40, 4)), columns=["a", "b b", "c", "d"])
    y = X @ [-1, 3, 0, 2] + random.normal(size=40) + 1
    return X, y, ("fit", saved(tmp_path, X.assign(y=y).to_csv(index=False)), "--target", "y")


def values(found):
    return np.array(list(found["coefficients"].values()))


@pytest.mark.parametrize("in_pieces", [False, True])
def test_an_offset_matches_statsmodels(tmp_path, in_pieces):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=50), "Log years": random.normal(size=50)})
    frame["claims"] = random.poisson(np.exp(frame.x / 2 + frame["Log years"]))
    path = saved(tmp_path, frame.to_csv(index=False))
    if in_pieces:
        (path := tmp_path / "folder").mkdir()
        frame.to_parquet(path / "part.parquet")
    model = path, "--target", "claims", "--loss", "poisson", "--offset", "log years"
    found = answer("fit", *model, "--strength", 0, "--leave-one-out")
    glm = sm.GLM(frame.claims, sm.add_constant(frame.x), sm.families.Poisson(), offset=frame["Log years"])
    np.testing.assert_allclose([found["intercept"], *values(found)], glm.fit(tol=1e-12).params, rtol=1e-7)
    assert found["offset"] == "Log years" and answer("audit", *model)["ok"]
    assert "leave out --offset" in refusal("rates", *model)


def test_weighted_logistic_fit_matches_scikit_learn(tmp_path):
    frame = patients().assign(count=np.arange(30) % 3 + 1, town=["Ely", "Rye"] * 15)
    fit = "fit", saved(tmp_path, frame.to_csv(index=False)), "--target", "OUTCOME", "--weight", "count"
    found = answer(
        *fit,
        "--use",
        "dose,Blood_Pressure",
        "--one-hot",
        "town",
        "--standardize",
        "--intercept",
        "--strength",
        2,
        "--positive",
        "No",
    )
    X = np.column_stack([scale(frame[["dose", "blood pressure"]]), frame.town == "Ely", frame.town == "Rye"])
    peer = LogisticRegression(C=0.5, tol=1e-12).fit(X, frame.outcome == "no", frame["count"])
    assert list(found["coefficients"]) == ["dose", "blood pressure", "town:Ely", "town:Rye"]
    assert [*values(found), found["intercept"]] == pytest.approx([*peer.coef_[0], *peer.intercept_], abs=1e-6)
    assert found["standardization"]["mean"]["dose"] == pytest.approx(frame.dose.mean())


@pytest.mark.parametrize(
    ("flags", "intercept"), [([], True), (["--intercept"], True), (["--no-intercept"], False)]
)
def test_an_intercept_is_fitted_unless_declined(flags, intercept, table):
    X, y, fit = table
    found, peer = answer(*fit, *flags), Ridge(fit_intercept=intercept).fit(X, y)
    assert [*values(found), found["intercept"]] == pytest.approx([*peer.coef_, peer.intercept_])


def test_levels_that_add_up_to_the_intercept_are_said_to_be_not_unique(tmp_path):
    path = saved(tmp_path, "band,y\na,1\na,2\nb,4\n")
    fit = "fit", path, "--target", "y", "--one-hot", "band", "--strength", 0
    assert "not unique" in run(*fit).stdout and "not unique" not in run(*fit, "--no-intercept").stdout


def test_a_portfolio_has_no_intercept_and_is_not_standardised(tmp_path):
    fit = "fit", saved(tmp_path, "a,b\n" + "2,1\n0.5,1\n" * 2), "--loss", "portfolio", "--strength", 0
    found = answer(*fit)
    assert [*values(found), found["intercept"]] == pytest.approx([0.5, 0.5, 0])
    assert "leave out --standardize" in refusal(*fit, "--standardize")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("stored", ["levels", "columns", "folder"])
def test_limits_on_indicators_hold_in_their_own_units(stored, intercept, tmp_path):
    """Level a is rare, so equal scaled coefficients would give it a larger effect than b."""
    band = pd.Series(["a"] * 4 + ["b"] * 30 + ["c"] * 26, name="band")
    visits = pd.Series([0, 1] * 29 + [5, 2], name="visits")  # its first rows look like an indicator's
    y = band.map({"a": 9, "b": 3, "c": 0}) + visits
    indicators = pd.get_dummies(band, prefix="band", prefix_sep=":")
    frame = pd.concat([visits, band if stored == "levels" else indicators, y.rename("y")], axis=1)
    data = [saved(tmp_path, frame.to_csv(index=False)), *["--one-hot", "band"] * (stored == "levels")]
    if stored == "folder":
        (folder := tmp_path / "parts").mkdir()
        frame[:30].to_parquet(folder / "0.parquet")
        frame[30:].to_parquet(folder / "1.parquet")
        data = [folder]
    order = saved(tmp_path, '[rows.order]\ncoefficients = {"band:b" = 1, "band:a" = -1}\nmin = 0', "l.toml")
    limits = "--limits", order, "--upper", "visits=0.25", "--lower", "band:c=1"
    found = answer(
        "fit", *data, "--target", "y", "--standardize", *limits, *["--no-intercept"] * (not intercept)
    )

    X, w, b = np.column_stack([scale(visits), indicators]), cp.Variable(4), cp.Variable()
    total = cp.sum_squares(X @ w + b - y.to_numpy()) + cp.sum_squares(w)
    limits = [w[2] >= w[1], w[0] <= 0.25, w[3] >= 1, *[b == 0] * (not intercept)]
    cp.Problem(cp.Minimize(total), limits).solve("CLARABEL")
    assert [*values(found), found["intercept"]] == pytest.approx([*w.value, float(b.value)], abs=1e-6)
    assert len(found["binding"]) == 3
    assert list(found["standardization"]["mean"].values()) == pytest.approx([visits.mean(), 0, 0, 0])
    assert list(found["standardization"]["scale"].values()) == pytest.approx([visits.std(ddof=0), 1, 1, 1])


def test_strength_is_chosen_by_leave_one_out(table):
    X, y, fit = table
    peer = RidgeCV([0.1, 1, 10]).fit(X, y)
    found = answer(*fit, "--strength", "0.1,1,10", "--loo")
    assert (found["strength"], found["leave_one_out"]["risk"]) == pytest.approx(
        (peer.alpha_, -peer.best_score_ / 2)
    )
    assert min(answer(*fit, "--strength", "loo")["penalty_path"]["risks"]) < -peer.best_score_ / 2 * 1.001


def test_limits_from_a_file_and_flags_match_cvxpy(table, tmp_path):
    X, y, fit = table
    found = answer(
        *fit, "--limits", saved(tmp_path, "\ufeff" + LIMITS, "limits.toml"), "--upper", "C=1", "--lower", "-3"
    )
    w = cp.Variable(4)
    order = w[2] - 2 * w[3] >= 0.5
    limits = [cp.norm(w) <= 2.5, w <= 2, w[0] >= -0.25, w[0] + w[1] <= 1, order, w[2] <= 1]
    total = cp.sum_squares(X.to_numpy() @ w + cp.Variable() - y.to_numpy()) + cp.sum_squares(w)
    cp.Problem(cp.Minimize(total / 80), limits).solve("CLARABEL")
    assert values(found) == pytest.approx(w.value, abs=1e-5)
    assert found["binding"]["order.min"] == pytest.approx(order.dual_value, rel=1e-4)
    assert "first two.max" in found["binding"]


@pytest.mark.parametrize(
    ("flags", "domain"),
    [
        (["--ball", 1, "--nonnegative"], ce.L2Ball(1) & ce.NonNegative()),
        (["--l1-ball", 1], ce.L1Ball(1)),
        (["--simplex", "--cap", 0.4], ce.Simplex(0.4)),
    ],
)
def test_flags_declare_their_domains(flags, domain, table):
    X, y, fit = table
    expected = ce.ERM(ce.Squared(), X, y, domain=domain, intercept=True).solve().w
    assert values(answer(*fit, *flags)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ("bal = 1", "'bal'; the nearest is 'ball'"),
        ("[bounds]\naa = {min = 0}", "no column 'aa'; the nearest is 'a'"),
        ("[bounds]\na = {mn = 0}", "'mn'; the nearest is 'min'"),
        ("[bounds]\na = {min = 0}\nA = {max = 1}", "'a' twice"),
        ("[bounds]\na = 1", "must be a table"),
        ("ball = '1 + 1'", "must be a number"),
        ("ball = nan", "must be a number"),
        ("simplex = 'no'", "true or false"),
        ("[groups.g]\ncolumns = ['a']", "needs min, max"),
        ("[groups.g]\ncolumns = 'a'\nmax = 1", "list of names"),
        ("[rows.r]\nmax = 1", "no coefficients"),
        ("nonnegative = true\n[rows.r]\ncoefficients = {a = 1}\nequals = -1", "empty.*r.equals"),
        ("ball = ", "limits.toml: .*(line 1|end of document)"),
        ("# nothing", "declares no limit"),
    ],
)
def test_a_faulty_limits_file_is_refused(limits, cause, table, tmp_path):
    assert re.search(cause, refusal(*table[2], "--limits", saved(tmp_path, limits, "limits.toml")))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--bal", 1], "--ball"),
        (["--ball", "big"], "--ball"),
        (["--ball", -1], "radius"),
        (["--lower", "a>1"], "COLUMN=NUMBER"),
        (["--strength", "much"], "--strength"),
        (["--strength", "1,000"], "--strength.*'1,000'"),
        (["--folds-out", "folds.parquet"], "misnamed"),
        (["--loss", "logistic"], "two classes.*--positive"),
        (["--drop", "y"], "both --target and --drop"),
        (["--decimal", "dash"], "point or comma"),
        (["--limits", "absent.toml"], "absent.toml"),
        (["--plot", "picture.txt"], ".png"),
        (["--out", "absent/out.csv"], "no folder"),
        (["--scheduler", "inproc://unused"], "needs a Parquet"),
    ],
)
def test_bad_options_end_in_one_line(flags, cause, table):
    assert re.search(cause, refusal(*table[2], *flags))


def test_a_row_number_is_used_only_on_request(table, tmp_path):
    X, y, _ = table
    fit = "fit", saved(tmp_path, X.assign(y=y, k=range(40)).to_csv(index=False)), "--target", "y"
    assert "--keep" in refusal(*fit)
    peer = Ridge().fit(X.assign(k=range(40)), y)
    assert values(answer(*fit, "--keep", "k")) == pytest.approx(peer.coef_)


def test_names_stay_text_in_every_output(table, tmp_path):
    X, y, _ = table
    names = ["=1+1", "[red]$\\bad{$", "\x1b[2J", "a;@b"]
    frame = X.set_axis(names, axis=1).assign(y=y, **{"+who": [f"-P{k}" for k in range(40)]})
    out, folds, plot = (tmp_path / name for name in ("out.csv", "folds.csv", "plot.png"))
    fit = "fit", saved(tmp_path, frame.to_csv(index=False)), "--target", "y", "--id", "+who"
    printed = run(*fit, "--out", out, "--folds-out", folds, "--plot", plot).stdout
    assert "[red]" in printed and "\\x1b[2J" in printed
    assert pd.read_csv(out)["column"].tolist() == ["'=1+1", names[1], "\\x1b[2J", "a;'@b", "(intercept)"]
    assert [row[0] for row in csv.reader(folds.read_text().splitlines())][:2] == ["'+who", "'-P0"]
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert list(answer(*fit)["coefficients"]) == names


def test_a_failed_write_changes_no_file(table, tmp_path, monkeypatch):
    def fail(figure, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    out = saved(tmp_path, "earlier", "out.csv")
    assert "No space left" in refusal(*table[2], "--out", out, "--plot", tmp_path / "plot.png")
    assert out.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "table.csv"]


def test_the_input_is_never_overwritten(table):
    assert "already an input" in refusal(*table[2], "--out", table[2][1])


def test_an_infinite_loss_is_valid_json(tmp_path):
    path = saved(tmp_path, "a,b\n" + "1.5,1\n" * 3 + "0,1\n")
    assert (
        answer("fit", path, "--loss", "portfolio", "--strength", 0, "--loo")["leave_one_out"]["risk"]
        == "Infinity"
    )
    assert strict({1: np.array([-np.inf, np.nan])}) == {"1": ["-Infinity", None]}


def test_an_uncertified_result_is_not_called_bad_input(table, monkeypatch):
    def fail(*_):
        raise ce.ConvergenceError("no certificate")

    monkeypatch.setattr(ce.ERM, "solve", fail)
    result = run(*table[2])
    assert (result.exit_code, result.stderr) == (3, "error: no certificate\n")


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "cvx_expconcave.cli", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in result.stdout
    assert not re.findall(r"\| +(numpy|numba|pandas|pyarrow|cvxpy)$", result.stderr, re.MULTILINE)
