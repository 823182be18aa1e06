"""The library is a good guest in someone else's process."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from models import DOMAINS, LOSSES, sample

import cvx_expconcave as ce


def run(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_threads_give_the_serial_results():
    losses = [LOSSES["logistic"][0], ce.CustomLoss(lambda z, y: cp.huber(z - y))]
    cases = [(loss, name) for loss in losses for name in ("l1", "affine", "second-order", "semidefinite")]

    def declare():
        return [ce.ERM(loss, *sample("logistic", 40), domain=DOMAINS[name][0]) for loss, name in cases]

    def work(problem):
        return problem.solve().leave_one_out([0, 1]).weights

    serial = [work(problem) for problem in declare()]
    with ThreadPoolExecutor(6) as pool:  # each problem is also shared by three threads
        threaded = list(pool.map(work, [problem for problem in declare() for _ in range(3)]))
    np.testing.assert_array_equal(threaded, np.repeat(serial, 3, axis=0))


def test_a_fit_imports_nothing_heavy():
    script = """
        import sys
        import cvx_expconcave as ce
        ce.ERM(ce.Logistic(), [[1.0], [-1.0]], [1, 0], domain=ce.L2Ball(0.1)).solve().leave_one_out()
        print(sorted({"cvxpy", "pandas", "sklearn", "matplotlib", "dask"} & set(sys.modules)))
    """
    assert run(script) == "[]\n"


def test_no_global_state_changes_and_nothing_is_printed():
    script = """
        import random, warnings
        import cvxpy as cp, matplotlib, numba, numpy as np, pandas, scipy.optimize, scipy.stats, sklearn.base
        import matplotlib.pyplot
        from threadpoolctl import threadpool_info

        def state():
            pools = [pool["num_threads"] for pool in threadpool_info()][:2]
            seeds = random.getstate(), np.random.get_state()[1].tolist()
            return seeds, list(warnings.filters), np.geterr(), pools, matplotlib.get_backend()

        before = state()
        import cvx_expconcave as ce
        X = np.random.default_rng(0).normal(size=(50, 3))
        cone = ce.Constraints(lambda w: [cp.norm(w - 0.1) <= 0.5])
        for solver in (None, "CLARABEL", "SCS"):
            fit = ce.ERM(ce.Logistic(), X, X[:, 0] > X[:, 1], domain=cone).solve(solver=solver)
        ce.audit(fit).plot()
        ce.online.OnlineNewtonStep(ce.Squared(), ce.L2Ball(1)).run(X, X[:, 0])
        market = ce.portfolio.Market.from_relatives(np.exp(X / 50))
        ce.portfolio.backtest(market, {"universal": ce.portfolio.Universal()}).summary()
        assert [now for now, then in zip(state(), before) if now != then] == []
    """
    assert run(script) == ""


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache does not follow HOME there")
@pytest.mark.parametrize("writable_home", [False, True])
def test_runs_from_a_folder_that_takes_no_cache(writable_home, tmp_path):
    """A file in the place of a cache folder stops every user, whereas permissions do not stop root."""
    package, home = tmp_path / "cvx_expconcave", tmp_path / "home"
    shutil.copytree(ce.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (home.mkdir if writable_home else home.touch)()
    files = set(package.rglob("*"))
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from scipy import sparse
        import cvx_expconcave as ce
        fit = ce.ERM(ce.Squared(), sparse.eye_array(6000), [4] * 6000).solve()
        print(ce.__path__[0], "numba" in sys.modules, round(fit.w.mean(), 6))
    """
    printed = run(script, HOME=str(home), XDG_CACHE_HOME=str(home), NUMBA_CACHE_DIR="")
    assert printed == f"{package} True 2.0\n"
    assert set(package.rglob("*")) == files
    assert any(home.rglob("*.nbi")) == writable_home


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_oversized_input_is_refused_under_a_memory_cap():
    script = """
        import resource
        import numpy as np
        from scipy import sparse
        import cvx_expconcave as ce

        wide, y = sparse.eye_array(60_000, format="csr"), np.ones(60_000)
        fit = ce.ERM(ce.Squared(), wide, y).solve()
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        jobs = (
            lambda: ce.ERM(ce.Squared(), wide, y, domain=ce.L1Ball(1)).solve(),
            lambda: ce.ERM(ce.Squared(), wide, y, domain=ce.Constraints(lambda w: [w >= 0])).solve(),
            lambda: ce.ERM(ce.Squared(), np.broadcast_to(1.0, (10**9, 100)), np.broadcast_to(1.0, 10**9)),
            fit.leave_one_out,
            lambda: ce.audit(fit),
            lambda: ce.online.OnlineNewtonStep(ce.Squared(), ce.L2Ball(1)).run(wide, y),
        )
        for job in jobs:
            try:
                job()
            except ce.DataError as error:
                print("refused" if "limit" in str(error) or "at most" in str(error) else error)
    """
    assert run(script) == "refused\n" * 6
