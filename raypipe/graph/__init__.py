"""What tracing a pipeline's function produces: operators, the nodes between them, and their scopes."""
