"""`fn.experimental`."""

from raypipe.fn.image.blur import Filter
from raypipe.fn.image.lookup import equalize
from raypipe.graph.operator import expose

__all__ = ["equalize", "filter"]

filter = expose(Filter)
