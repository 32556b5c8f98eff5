from helpers import run_script

KERNEL = """
from raypipe.jit import kernel

@kernel
def doubled(values):
    return values * 2
"""
USE = """
import numpy as np
from own_kernel import doubled
print([doubled(np.ones(1, dtype)).item() for dtype in (np.int64, np.float64)], doubled.stats.cache_hits.total())
"""


def test_code_that_was_saved_under_anothers_number_is_not_used(tmp_path):
    (tmp_path / "own_kernel.py").write_text(KERNEL)

    def use():
        return run_script(f"import sys; sys.path.append({str(tmp_path)!r})\n{USE}").strip()

    assert use() == "[2, 2.0] 0"
    first, second = sorted(tmp_path.glob("__pycache__/*.nbc"))
    second.write_bytes(first.read_bytes())
    assert use() == "[2, 2.0] 1"
