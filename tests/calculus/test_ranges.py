"""Expressions drawn from every atom, against the derivatives that mpmath finds for the same formulas."""

from typing import Any, NamedTuple

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cvx_expconcave.calculus.extrema import maximise
from cvx_expconcave.calculus.tracing import trace, trace_for_any_targets

ORDERS = range(5)


class Form(NamedTuple):
    """One formula of z and y, for cvxpy and for mpmath."""

    name: str
    declared: Any
    exact: Any

    def __repr__(self):
        return self.name


class Outside(Exception):
    """Of an atom's domain."""


def inside(x):
    if not x > 0:
        raise Outside
    return x


def huber(x, width):
    return x * x if abs(x) <= width else 2 * width * abs(x) - width**2


def stack(*parts):
    return cp.vstack(parts)


# Each takes one or two convex expressions. The first table needs them affine, and the second nonnegative.
OF_AFFINE = {
    "square": (cp.square, lambda a: a * a),
    "fourth": (lambda a: a**4, lambda a: a**4),
    "cube": (lambda a: a**3, lambda a: inside(a) ** 3),
    "abs cubed": (lambda a: cp.abs(a) ** 3, lambda a: abs(a) ** 3),
    "abs to 1.5": (lambda a: cp.abs(a) ** 1.5, lambda a: abs(a) ** 1.5),
    "abs": (cp.abs, abs),
    "huber": (lambda a: cp.huber(a, 0.75), lambda a: huber(a, 0.75)),
    "huber's perspective": (lambda a: cp.huber(a, 1, 0.5), lambda a: huber(2 * a, 1) / 2),
    "-log": (lambda a: -cp.log(a), lambda a: -mp.log(inside(a))),
    "-log1p": (lambda a: -cp.log1p(a), lambda a: -mp.log(inside(1 + a))),
    "-sqrt": (lambda a: -cp.sqrt(a), lambda a: -mp.sqrt(inside(a))),
    "-power": (lambda a: -cp.power(a, 0.3, approx=False), lambda a: -(inside(a) ** 0.3)),
    "inv_pos": (cp.inv_pos, lambda a: 1 / inside(a)),
    "power -2.5": (lambda a: a**-2.5, lambda a: inside(a) ** -2.5),
    "-entr": (lambda a: -cp.entr(a), lambda a: inside(a) * mp.log(a)),
    "squared neg": (lambda a: cp.square(cp.neg(a)), lambda a: min(a, 0) ** 2),
    "pseudo-Huber": (lambda a: cp.norm(stack(a, np.ones(a.size)), axis=0), lambda a: mp.hypot(a, 1)),
    "scalene": (lambda a: cp.scalene(a, 0.25, 2), lambda a: max(a / 4, -2 * a)),
    "kl_div": (cp.kl_div, lambda a, b: inside(a) * mp.log(a / inside(b)) - a + b),
    "rel_entr": (cp.rel_entr, lambda a, b: inside(a) * mp.log(a / inside(b))),
    "norm": (lambda a, b: cp.norm(stack(a, b).T, axis=1), mp.hypot),
    "sum_squares": (lambda a, b: cp.sum_squares(stack(a, b), axis=0), lambda a, b: a * a + b * b),
    "-log of -exp": (lambda a: -cp.log(2 - cp.exp(a)), lambda a: -mp.log(inside(2 - mp.exp(a)))),
}
OF_CONVEX = {
    "exp": (lambda a: cp.exp(a / 8), lambda a: mp.exp(min(a / 8, 1e6))),
    "logistic": (cp.logistic, lambda a: max(a, 0) + mp.log1p(mp.exp(-min(abs(a), 1e6)))),
    "squared pos": (lambda a: cp.square(cp.pos(a)), lambda a: max(a, 0) ** 2),
    "pos to 2.5": (lambda a: cp.pos(a) ** 2.5, lambda a: max(a, mp.mpf(0)) ** 2.5),
    "huber of pos": (lambda a: cp.huber(cp.pos(a), 2), lambda a: huber(max(a, 0), 2)),
    "xexp": (
        lambda a: cp.xexp(cp.pos(a) / 8),
        lambda a: max(a, 0) / mp.mpf(8) * mp.exp(min(max(a, 0) / 8, 1e6)),
    ),
    "scaled": (lambda a: 0.3 * a - 1.7, lambda a: 0.3 * a - 1.7),
    "sum": (lambda a, b: a + b, lambda a, b: a + b),
    "weighted": (lambda a, b: np.array([0.5, 3]) @ stack(a, b), lambda a, b: a / 2 + 3 * b),
    "maximum": (cp.maximum, max),
    "log_sum_exp": (
        lambda a, b: cp.log_sum_exp(stack(a, b, np.zeros(a.size)), axis=0),
        lambda a, b: (top := max(a, b, 0)) + mp.log(sum(mp.exp(max(x - top, -1e6)) for x in (a, b, 0))),
    ),
}


def affine(slope, shift, times_y):
    name = f"{slope}·z·y + {shift}" if times_y else f"{slope}·z − y + {shift}"
    return Form(
        name,
        lambda z, y: (slope * cp.multiply(y, z) if times_y else slope * z - y) + shift,
        lambda z, y: (slope * y * z if times_y else slope * z - y) + shift,
    )


def applied(table):
    def build(name, first, second):
        declared, exact = table[name]
        parts = (first, second) if name in BINARY else (first,)
        return Form(
            f"{name}{parts}",
            lambda z, y: declared(*(part.declared(z, y) for part in parts)),
            lambda z, y: mp.mpf(exact(*(part.exact(z, y) for part in parts))),
        )

    return lambda inner: st.builds(build, st.sampled_from(list(table)), inner, inner)


BINARY = {"kl_div", "rel_entr", "norm", "sum_squares", "sum", "weighted", "maximum", "log_sum_exp"}
AFFINE = st.builds(affine, st.sampled_from([1, -1, 0.1, 3.7]), st.sampled_from([0, 0.3, 4]), st.booleans())
FORMS = st.recursive(applied(OF_AFFINE)(AFFINE) | AFFINE, applied(OF_CONVEX), max_leaves=4)


def exact_derivatives(form, z, y):
    """With an allowance for the differences behind them. None outside the domain, or where huge."""
    with mp.workdps(150):
        try:
            step, y = mp.mpf(10) ** -25, mp.mpf(y)
            found = [mp.diff(lambda x: form.exact(x, y), mp.mpf(z), order, h=step) for order in ORDERS]
        except Outside:
            return None
        size = max(map(abs, found))
        return (found, 1e-35 * (size + 1)) if size < 1e100 else None


def check_ranges(form, seed):
    """Returns the number of points at which it could be judged, and of those with a tight range."""
    random, judged, tight = np.random.default_rng(seed), 0, 0
    y, middle = random.normal(size=(2, 6)) * random.choice([0.3, 1, 8], (2, 6))
    radius = random.choice([0, 1e-9, 1e-3, 0.3, 3], 6)
    function, constants = trace(form.declared, y)
    found = function.ranges(tuple(ORDERS), middle - radius, middle + radius, constants)
    universal = trace_for_any_targets(form.declared).ranges(
        tuple(ORDERS), middle - radius, middle + radius, y[None]
    )
    for row in range(6):
        for z in middle[row] + radius[row] * np.array([-1, random.uniform(-1, 1), 1]):
            if not (reference := exact_derivatives(form, z, y[row])):
                continue
            exact, blur = reference
            for order in ORDERS:
                for low, high in found[order, :, row], universal[order, :, row]:
                    assert low - blur <= exact[order] <= high + blur, (order, z, y[row])
            for order, (value, size) in enumerate(
                function.rounded((0, 1), np.array([z]), constants[:, [row]])
            ):
                assert abs(value[0] - exact[order]) <= 4e-16 * size[0] + blur
            judged += 1
            widths = np.ptp(found[:, :, row], axis=1)
            tight += bool(not radius[row] and (widths <= 1e-9 * (1 + float(max(map(abs, exact))))).all())
    return judged, tight


@settings(max_examples=300)
@given(FORMS, st.integers(0, 10**6))
@example(affine(1, 0, False), 0)
def test_no_derivative_lies_outside_its_range(form, seed):
    check_ranges(form, seed)


@pytest.mark.parametrize("name", [*OF_AFFINE, *OF_CONVEX])
def test_each_atom_is_judged_and_its_range_at_a_point_is_tight(name):
    declared, exact = (OF_AFFINE | OF_CONVEX)[name]
    parts = (affine(1, 0.3, False), affine(0.1, 4, True))[: 1 + (name in BINARY)]
    form = Form(
        name,
        lambda z, y: declared(*(part.declared(z, y) for part in parts)),
        lambda z, y: mp.mpf(exact(*(part.exact(z, y) for part in parts))),
    )
    judged, tight = np.sum([check_ranges(form, seed) for seed in range(6)], axis=0)
    assert judged >= 20 and tight >= 3


@settings(max_examples=150)
@given(FORMS, st.integers(0, 10**6))
@mp.workdps(150)
def test_a_bound_on_one_derivative_holds_for_the_change_in_the_one_before(form, seed):
    """That is what a switch or a kink between two points would break."""
    random = np.random.default_rng(seed)
    y, low = random.normal(size=(2, 4))
    high = low + 10 ** random.uniform(-2, 0.5, 4)
    function, constants = trace(form.declared, y)
    found = function.ranges(tuple(ORDERS), low, high, constants)
    for row in range(4):
        ends = [exact_derivatives(form, end[row], y[row]) for end in (low, high)]
        for order in ORDERS[1:] if all(ends) else ():
            chord = (ends[1][0][order - 1] - ends[0][0][order - 1]) / (mp.mpf(high[row]) - low[row])
            blur = 1e3 * (ends[0][1] + ends[1][1])
            assert found[order, 0, row] - blur <= chord <= found[order, 1, row] + blur


@settings(max_examples=60)
@given(FORMS, st.integers(0, 10**6))
def test_branch_and_bound_is_above_every_point_of_a_grid(form, seed):
    random = np.random.default_rng(seed)
    y, low = random.normal(size=(2, 3))
    high = low + 10 ** random.uniform(-2, 0.5, 3)
    function, constants = trace(form.declared, y)
    found = maximise(function.enclosing(2), function.crossing, low, high, constants)
    grid = function.value(2, np.linspace(low, high, 500), constants)
    assert not (grid > found.bound + 1e-12 * np.abs(found.bound)).any()


def test_the_monotone_extension_of_a_power_is_flat_below_zero():
    function, constants = trace(lambda z, y: cp.power(cp.square(z) - 1, 3), np.zeros(2))
    np.testing.assert_array_equal(function.value(0, np.array([0.5, 2.0]), constants), [0, 27])
    assert function.kink is None
