"""Newton steps by conjugate gradients, for problems too wide for a Hessian."""
