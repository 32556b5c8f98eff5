"""The operators, under DALI's names."""

import sys as _sys

from raypipe.fn import arithmetic as _arithmetic  # with `subscript` and `transfer`, what nodes' methods use
from raypipe.fn import decoders as decoders
from raypipe.fn import encoders as encoders
from raypipe.fn import missing as _missing
from raypipe.fn import random as random
from raypipe.fn import readers as readers
from raypipe.fn import reductions as reductions
from raypipe.fn import subscript as _subscript
from raypipe.fn import transfer as _transfer
from raypipe.fn.audio import *
from raypipe.fn.boxes import *
from raypipe.fn.cast import cast as cast
from raypipe.fn.cast import cast_like as cast_like
from raypipe.fn.constant import constant as constant
from raypipe.fn.external import external_source as external_source
from raypipe.fn.filter import filter as filter
from raypipe.fn.image import *
from raypipe.fn.python import python_function as python_function
from raypipe.fn.tensors import *
from raypipe.graph.cache import cache as cache

_missing.explain_absences(_sys.modules[__name__])
