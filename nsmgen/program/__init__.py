"""From a Model to forward, adjoint and tangent programs, derived once for every back end."""
