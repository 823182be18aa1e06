"""Bounds on the excess risk after n examples in d dimensions, as functions of plain numbers.

The `koren_levy_` and `mahdavi_jin_` functions keep the published constants. The others are ours,
and are not peer-reviewed; docs/rates.md proves them. Every constant must hold over the whole domain and
for every example that can occur, not only for those in one sample:

- `alpha`: the loss's exp-concavity. `beta`: its smoothness. `sigma`: a valid local curvature.
- `lipschitz`: G, a bound on the norm of its gradient. `loss_range`: C, the most that it varies.
- `radius`: R, that of a ball which holds the domain.
- `strength`: the regulariser's strong convexity. `regularizer_range`: B, the most that the regulariser
  varies, strength included. Both are on the scale of the sum of the losses, as in `Ridge`.
- `theta`: the θ of Mahdavi and Jin's Assumption I or II. The bounds that take it need `slope`, the largest
  |φ′|, and `row_norm`, the largest ‖x‖. The gradient's norm does not serve for their G.
"""

from cvx_expconcave.bounds.bound import Bound, sample_size
from cvx_expconcave.bounds.expected import (
    koren_levy_corollary2,
    koren_levy_theorem1,
    leverage_expected,
    sharp_expected,
    slow_expected,
)
from cvx_expconcave.bounds.probable import (
    mahdavi_jin_theorem1,
    mahdavi_jin_theorem2,
    sharp_high_probability,
    sharp_online,
    theorem2_tuning,
)
from cvx_expconcave.bounds.theta import theta_from_slopes, theta_lemma1, theta_logistic

__all__ = [
    "Bound",
    "koren_levy_corollary2",
    "koren_levy_theorem1",
    "leverage_expected",
    "mahdavi_jin_theorem1",
    "mahdavi_jin_theorem2",
    "sample_size",
    "sharp_expected",
    "sharp_high_probability",
    "sharp_online",
    "slow_expected",
    "theorem2_tuning",
    "theta_from_slopes",
    "theta_lemma1",
    "theta_logistic",
]
