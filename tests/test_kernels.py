"""The quadratic routine gives the same bits as Python and compiled, so a first fit can do without numba."""

import os
import runpy
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cvx_expconcave as ce
from cvx_expconcave import kernels
from cvx_expconcave.domains.active_set import PORTABLE_SIZE

FIRST_FITS = """
import sys
import numpy as np
import cvx_expconcave as ce
from cvx_expconcave import kernels

kernels._PATIENCE = {patience}
random = np.random.default_rng(0)
X = random.normal(size=(300, 8))
y = X[:, 0] + X[:, 1] + random.normal(size=300) > 0
first = ce.ERM(ce.Logistic(), X, y, domain={domain}).solve()
print("numba" in sys.modules)
second = ce.ERM(ce.Logistic(), X, y, domain={domain}).solve()
print("numba" in sys.modules, (first.w == second.w).all(), first.binding == second.binding)
"""


@pytest.mark.parametrize(
    ("domain", "patience", "started"),
    [
        ("ce.L2Ball(0.5) & ce.NonNegative()", 60, False),
        ("ce.Simplex()", 60, False),
        ("ce.Simplex()", 0, True),
    ],
)
def test_a_first_small_fit_starts_numba_only_if_python_is_too_slow(domain, patience, started):
    script = FIRST_FITS.format(domain=domain, patience=patience)
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == [str(started), "True", "True", "True"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, PORTABLE_SIZE), st.sets(st.integers(0, 3), max_size=3))
def test_python_and_numba_agree_to_the_bit(seed, size, chosen):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40, size)) * 10 ** random.uniform(-2, 2, size)
    rows = ce.Polyhedron(random.normal(size=(5, size)), random.random(5))
    domain = ce.Reals()
    for k in chosen:
        domain &= [ce.L2Ball(0.3), ce.L1Ball(0.5), ce.Box(-0.05, 0.1), rows][k]
    region = ce.ERM(ce.Squared(), X, np.ones(40), domain=domain).region
    arguments = X.T @ X, X.T @ random.normal(size=40), region.start.point, region.start

    native = region.minimize_quadratic(*arguments).state
    token = kernels._deadline.set(np.inf)
    try:
        with np.errstate(all="ignore"):
            plain = region.minimize_quadratic(*arguments).state
    finally:
        kernels._deadline.reset(token)
    assert all(map(np.array_equal, native, plain))


@pytest.mark.parametrize("offset", [0.0, 0.2])
def test_more_rows_than_columns(offset):
    random = np.random.default_rng(1)
    X, y, A = random.normal(size=(200, 40)), random.normal(size=200) * 5, random.normal(size=(160, 40))
    problem = ce.ERM(ce.Squared(), X, y, domain=ce.Polyhedron(A, A @ np.full(40, offset) + 0.3))
    reference = problem.to_cvxpy()
    reference.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    fit = problem.solve()
    assert len(fit.binding) > 25
    np.testing.assert_allclose(fit.w, reference.var_dict["w"].value, atol=1e-7)


def test_code_that_was_replaced_on_disk_is_not_cached(tmp_path):
    source = tmp_path / "doubling.py"
    source.write_text(
        "from cvx_expconcave.kernels import compiled\n@compiled()\ndef twice(x): return 2 * x\n"
    )
    for upgraded in (True, False):
        twice = runpy.run_path(str(source))["twice"]
        if upgraded:
            os.utime(source, (0, 0))
        assert twice(2) == 4
        assert bool(twice._native.stats.cache_path) != upgraded
