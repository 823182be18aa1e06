"""The bounds that apply to each learner of a study, with the constants of its distribution."""

from collections.abc import Mapping

from cvx_expconcave.bounds import Bound
from cvx_expconcave.studies.distribution import Distribution
from cvx_expconcave.studies.learners import Learner


def guarantees(
    learners: Mapping[str, Learner], cells: Mapping[tuple[int, int], Distribution], confidence: float
) -> tuple[tuple[str, int, int, Bound], ...]:
    """Each bound whose conditions are met, after the learner's name, d and n."""
    return ()
