"""The papers' inequalities, checked on a fit or a run. `docs/auditing.md` lists them."""
