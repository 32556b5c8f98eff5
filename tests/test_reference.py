import inspect
import runpy
from pathlib import Path

import pytest

from raypipe import fn
from raypipe.fn.missing import DALI_NAMES, find, missing_names
from raypipe.graph.node import OPERATORS

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_reference.py"))
PUBLIC = sorted(SCRIPT["public_operators"]())


def test_the_reference_is_current():
    assert SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["render"](), "run `python docs/make_reference.py`"


def test_every_operator_is_exported_and_described():
    assert [name for name in OPERATORS if name[0] != "_" and find(fn, name) and name not in PUBLIC] == []
    assert [name for name in PUBLIC if not inspect.getdoc(find(fn, name))] == []


def test_the_list_of_dalis_names_is_dalis():
    def names(space, prefix=""):
        for last, value in vars(space).items():
            if last.startswith("_") or last == "hidden":
                continue
            if inspect.ismodule(value) and value.__name__ == f"{space.__name__}.{last}":
                yield from names(value, f"{prefix}{last}.")
            elif callable(value):
                yield prefix + last

    assert sorted(DALI_NAMES) == sorted(names(pytest.importorskip("nvidia.dali").fn))


@pytest.mark.parametrize("name", sorted(set(PUBLIC) & set(DALI_NAMES) & set(OPERATORS) - {"filter"}))
def test_each_of_dalis_arguments_is_taken_or_refused_by_name(name):
    dali = pytest.importorskip("nvidia.dali")
    if not hasattr(theirs := find(dali.fn, name), "_schema_name"):
        return
    schema, declared = dali.backend.GetSchema(theirs._schema_name), OPERATORS[name]
    known = {*inspect.signature(find(fn, name)).parameters, *declared.__dataclass_fields__}
    known |= {*declared.refused, *declared.no_effect, "bytes_per_sample_hint"}
    assert set(schema.GetArgumentNames()) - known == set()


def test_a_missing_operator_says_so():
    assert {"water", "decoders.video", "readers.caffe", "io.file.read", "experimental.remap"} <= set(missing_names(fn))
    for name in missing_names(fn):
        space, _, last = name.rpartition(".")
        with pytest.raises(AttributeError, match=f"does not have DALI's fn.{name}"):
            getattr(find(fn, space) if space else fn, last)()


def test_second_names_and_typos_point_to_the_operator():
    with pytest.raises(AttributeError, match=r"Use fn\.decoders\.image\."):
        fn.experimental.decoders.image()
    with pytest.raises(AttributeError, match=r"Use fn\.readers\.file\."):
        fn.file_reader()
    with pytest.raises(AttributeError, match="Did you mean 'normal'"):
        fn.random.nromal()
