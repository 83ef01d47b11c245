"""The bifurcations of the circle of Willis, from a time-of-flight MRA."""
