"""Tell the user about the samples that `on_error` left out."""

import warnings
from collections.abc import Sequence

from raypipe.errors import BadSampleWarning, OperatorError
from raypipe.runtime.envelope import BadSample


def check_error_count(count: int, limit: int, latest: Sequence[BadSample], whole: str) -> None:
    if count > limit:
        listed = "\n".join(f"{bad.name}: {bad.reason}" for bad in latest[:3])
        raise OperatorError(f"This {whole} has more than max_errors={limit} bad samples:\n{listed}")


def warn_of(found: Sequence[BadSample], stacklevel: int) -> None:
    for bad in found:
        warnings.warn(f"Left out {bad.name}: {bad.reason}", BadSampleWarning, stacklevel=stacklevel + 1)
