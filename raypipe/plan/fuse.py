"""Join operators that can run as one, such as a decoder and the crop that follows it."""

from collections import Counter
from collections.abc import Sequence

from raypipe.graph.filters import SampleFilter
from raypipe.graph.operator import Operator


def fuse(operators: Sequence[Operator], uses: Counter[str]) -> list[tuple[Operator, ...]]:
    """Chains of one stage's operators. A chain runs where its last operator stood."""
    chains: dict[object, tuple[Operator, ...]] = {}
    for operator in operators:
        if isinstance(operator, SampleFilter):  # no chain may be carried past it
            chains = {chain[-1]: chain for chain in chains.values()}
        source = next((node.key for node in operator.edges()), "")
        # A result that something else reads has to exist whole.
        joins = source in chains and uses[source] == 1 and operator.extends(chains[source])
        chain = (*chains.pop(source), operator) if joins else (operator,)
        chains[operator.outputs[0].key if len(operator.outputs) == 1 else operator] = chain
    return list(chains.values())
