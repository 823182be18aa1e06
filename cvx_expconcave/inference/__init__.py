"""What exact leave-one-out makes possible: choosing a penalty, finding influential rows, and intervals."""

from cvx_expconcave.inference.curve import PenaltyPath
from cvx_expconcave.inference.influence import Influence, influence
from cvx_expconcave.inference.jackknife import jackknife_plus
from cvx_expconcave.inference.leverage import leverage
from cvx_expconcave.inference.path import penalty_path

__all__ = ["Influence", "PenaltyPath", "influence", "jackknife_plus", "leverage", "penalty_path"]
