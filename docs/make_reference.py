"""Write reference.md from the operators' declarations."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from raypipe import fn
from raypipe.fn.missing import DALI_NAMES, SECOND_NAMES, find, missing_names
from raypipe.graph.node import OPERATORS, DataNode

PAGE = Path(__file__).with_name("reference.md")
COMMON = ("device", "name", "attrs", "preserve", "common")
HEADING = """\
# Operator reference

`python docs/make_reference.py` writes this page from the operators' declarations. Every operator also takes `device`,
`name`, `attrs` and `preserve`. [Operators](operators.md) gives the differences from DALI.
"""


def public_operators(space: ModuleType = fn, prefix: str = "") -> Iterator[str]:
    for last, value in vars(space).items():
        name = prefix + last
        if inspect.isfunction(value) and (name in OPERATORS or name in DALI_NAMES):
            yield name
        elif inspect.ismodule(value) and any(known.startswith(f"{name}.") for known in (*OPERATORS, *DALI_NAMES)):
            yield from public_operators(value, f"{name}.")


def shown(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return "*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name
    default = parameter.default
    return f"{parameter.name}={f'types.{default.name}' if isinstance(default, Enum) else repr(default)}"


def signature(name: str, parameters: list[inspect.Parameter]) -> str:
    inputs = [shown(parameter) for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY]
    keywords = [shown(parameter) for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    star = ["*"] if keywords and not any(text.startswith("*") for text in inputs) else []
    text = f"fn.{name}({', '.join([*inputs, *star, *keywords])})"
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def entry(name: str, function: Callable[..., Any]) -> str:
    declared = OPERATORS.get(name) or OPERATORS[function.__name__]
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in COMMON]
    facts = {
        "Devices": declared.devices,
        "May vary by sample": [
            p.name for p in parameters if p.kind is p.KEYWORD_ONLY and DataNode in get_args(p.annotation)
        ],
        "Refused": sorted(declared.refused),
        "No effect": sorted(declared.no_effect),
    }
    lines = [f"- {title}: {listed(names)}" for title, names in facts.items() if names]
    parts = f"### {name}", f"```\n{signature(name, parameters)}\n```", inspect.getdoc(function), "\n".join(lines)
    return "\n\n".join(filter(None, parts)) + "\n"


def render() -> str:
    names = sorted(public_operators())
    index = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in names)
    renamed = [f"| `{old}` | `{new}` |" for old, new in SECOND_NAMES.items() if find(fn, new) and not find(fn, old)]
    return "\n".join(
        [
            HEADING,
            textwrap.fill(index, 120, break_long_words=False) + "\n",
            "## Missing\n\nDALI 2.4 has these too. Asking for one raises an error that says so.\n",
            textwrap.fill(listed(missing_names(fn)), 120) + "\n",
            "| DALI's second name | Use |\n|---|---|",
            *renamed,
            "\n## Operators\n",
            *(entry(name, find(fn, name)) for name in names),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
