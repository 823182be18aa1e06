"""The audit of an online run."""

from cvx_expconcave.auditor.online.runs import audit_run

__all__ = ["audit_run"]
