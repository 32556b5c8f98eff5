"""From a graph to the stages that run it."""
