"""The exceptions that the library raises."""


class ExpConcaveError(Exception):
    """The root of every error that this library raises on purpose.

    >>> import cvx_expconcave as ce
    >>> issubclass(ce.ConvergenceError, ce.ExpConcaveError)
    True
    """


class DataError(ExpConcaveError, ValueError):
    """The input is malformed, or past a size limit. The message names the cause.

    >>> import cvx_expconcave as ce
    >>> ce.ERM(ce.Squared(), [[1.0], [float("nan")]], [1, 2])
    Traceback (most recent call last):
    cvx_expconcave.errors.DataError: X has NaN in row 1, column 0
    """


class InfeasibleDomainError(ExpConcaveError):
    """No point satisfies the constraints. `conflict` names a smallest set that cannot hold together.

    >>> import cvx_expconcave as ce
    >>> try:
    ...     ce.ERM(ce.Squared(), [[1.0]], [1], domain=ce.L2Ball(1) & ce.Box(2, 3)).solve()
    ... except ce.InfeasibleDomainError as error:
    ...     error.conflict
    ('L2Ball', 'Box.lower[0]')
    """

    def __init__(self, message: str, conflict: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.conflict = conflict


class NoMinimizerError(ExpConcaveError):
    """The objective keeps falling along some direction, so no point attains its infimum.

    >>> import cvx_expconcave as ce
    >>> ce.ERM(ce.Logistic(), [[-1.0], [1.0]], [0, 1], regularizer=ce.Ridge(0)).solve()
    Traceback (most recent call last):
    cvx_expconcave.errors.NoMinimizerError: the data is separable...
    """


class ConvergenceError(ExpConcaveError):
    """No engine reached a point that could be certified.

    >>> import cvx_expconcave as ce
    >>> issubclass(ce.ConvergenceError, ValueError)  # the input was valid
    False
    """
