"""Every leave-one-out refit, each with its error bound. `docs/leave-one-out.md` explains the method."""

from cvx_expconcave.leave_one_out.result import LeaveOneOut
from cvx_expconcave.leave_one_out.stages import leave_one_out

__all__ = ["LeaveOneOut", "leave_one_out"]
