# JAX looks for plug-ins in this namespace package. The stub only tells mypy that it is one.
