import pytest
from helpers import epoch_ids, ids, numbers, recipe, stream_bytes

from raypipe import debug, fn, pipeline_def


def test_prints_come_with_their_batch_and_in_order(executor, capsys):
    @pipeline_def(batch_size=2, executor=executor, fuse=False)
    def graph():
        labels = numbers(3)
        assert debug.print_tensor_op(labels + 10, "sum") is None
        debug.print_tensor_size_op(labels, "id")
        return labels

    epoch = iter(graph())
    next(epoch)
    assert capsys.readouterr().out == (
        "-----sum-----\nsize: 2\nsum[0]: \n[10]\nsum[1]: \n[11]\n-----\n"
        "-----id-----\nsize: 2\nid[0].shape: \n(1,)\nid[1].shape: \n(1,)\n-----\n"
    )
    assert len(list(epoch)) == 1
    assert capsys.readouterr().out.count("size: 1") == 2


def test_printing_shifts_no_draws(device, capsys):
    @pipeline_def(batch_size=2, seed=1, executor="local")
    def graph(prints):
        unused = fn.random.uniform(values=[5], device=device)
        if prints:
            debug.print_tensor_op(unused, "unused")
        return fn.random.uniform(), numbers(2)

    assert epoch_ids(graph(True)) == epoch_ids(graph(False))
    assert "unused[1]: \n5.0" in capsys.readouterr().out
    assert graph(True).iterator().state_dict() == graph(False).iterator().state_dict()


def test_debug_mode_gives_the_same_results(photos, device):
    decoder = "mixed" if device == "gpu" else "cpu"
    eager, planned = recipe(photos, decoder, debug=True), recipe(photos, decoder, executor="local")
    for _ in range(2):
        assert stream_bytes(eager) == stream_bytes(planned)


def test_debug_mode_runs_the_function_on_each_batch(capsys):
    seen = []

    @pipeline_def(batch_size=2, debug=True)
    def graph():
        labels = numbers(3)
        extra = fn.external_source(lambda info: info.idx_in_epoch * 10, batch=False)
        seen.append(ids(labels.get()))
        print(labels)
        return {"total": labels + extra}

    assert [ids(step["total"]) for step in graph()] == [[0, 11], [22]]
    assert seen == [[0, 1], [2]]
    assert "[0]\n[1]" in capsys.readouterr().out
    with pytest.raises(TypeError, match="debug=True"):
        numbers(3).get()


def test_debug_mode_with_a_stream():
    pipe = pipeline_def(lambda: fn.external_source(range(5), batch=False) * 2)(batch_size=2, debug=True)
    assert [epoch_ids(pipe) for _ in range(2)] == [[[0, 2], [4, 6], [8]]] * 2
