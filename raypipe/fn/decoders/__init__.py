"""`fn.decoders`."""

from raypipe.fn.decoders.arrays import *
from raypipe.fn.decoders.images import *
from raypipe.fn.decoders.sounds import *
