import collections
import importlib
from functools import partial

import numpy as np
import pytest
from dali_oracle import IMAGES, dali, in_layout, per_sample
from helpers import assert_same, compute, numbers, photo, samples

import raypipe
from raypipe import Pipeline, fn, pipeline_def
from raypipe.auto_aug import augmentations, auto_augment, rand_augment, trivial_augment
from raypipe.auto_aug.core import Policy, augmentation, select, signed_bin
from raypipe.errors import GraphError, OperatorError

BINS, SIGNS = per_sample(0, 4, 7, 10, dtype=np.int32), per_sample(0, 1, 0, 1, dtype=np.int32)
NAMES = [name for name, value in vars(augmentations).items() if isinstance(value, raypipe.auto_aug.core.Augmentation)]


def module(library, name):
    return importlib.import_module(f"{library.__name__}.auto_aug.{name}")


def with_dali(graph, *inputs, layout="HWC"):
    @dali.pipeline_def(batch_size=len(inputs[0]), num_threads=1, device_id=None, seed=0, enable_conditionals=True)
    def pipeline():
        return graph(*[dali.fn.external_source([x], layout=layout * (x is inputs[0])) for x in inputs])

    batch = pipeline().run()[0]
    return [np.array(batch.at(i)) for i in range(len(batch))]


@pytest.mark.parametrize("layout", ["HWC", "FHWC"])
@pytest.mark.parametrize("name", NAMES)
def test_each_augmentation_gives_dalis_pixels(name, layout, device):
    def graph(library):
        apply = getattr(module(library, "augmentations"), name)
        if "no_shape" in name:
            apply = apply.augmentation((0, 33))
        signed = module(library, "core").signed_bin
        return lambda x, bin, sign: apply(x, magnitude_bin=signed(bin, sign), num_magnitude_bins=11, shape=(50, 30))

    inputs = [array // 2 + 30 for array in in_layout(layout)]
    inputs[0][..., 1] = 77
    ours = samples(compute(graph(raypipe), inputs, BINS, SIGNS, layout=layout, device=device))
    for result, expected in zip(ours, with_dali(graph(dali), inputs, BINS, SIGNS, layout=layout), strict=True):
        np.testing.assert_allclose(result, expected, atol=1, strict=True)
        assert (result != expected).mean() < 0.1


def described(one):
    """Its name, and its parameter at the two ends and the middle of its range."""
    if one.mag_range is None:
        return one.name
    magnitudes = np.linspace(*one.mag_range, 3, dtype=np.float32)
    parameters = [np.asarray((one.mag_to_param or np.asarray)(magnitude), float) for magnitude in magnitudes]
    return one.name, bool(one.randomly_negate), np.round(parameters, 4).tolist()


@pytest.mark.parametrize("arguments", [(), (True,), (False, (10, 20)), (True, None, 0.3)])
def test_the_suites_and_policies_are_dalis(arguments):
    def everything(library):
        rand, trivial, auto = (module(library, f"{name}_augment") for name in ("rand", "trivial", "auto"))
        suites = rand.get_rand_augment_suite, rand.get_rand_augment_non_monotonic_suite
        for get in *suites, trivial.get_trivial_augment_wide_suite:
            yield [described(one) for one in get(*arguments)]
        getters = auto.get_image_net_policy, auto.get_reduced_cifar10_policy, auto.get_svhn_policy
        for policy in auto.get_reduced_image_net_policy(), *(get(*arguments) for get in getters):
            steps = [[(described(one), *rest) for one, *rest in steps] for steps in policy.sub_policies]
            yield policy.name, policy.num_magnitude_bins, steps

    assert list(everything(raypipe)) == list(everything(dali))


def markers(library):
    """Augmentations that append their name and parameter to a number, as two decimal digits."""
    declare = module(library, "core").augmentation

    def marker(k):
        def mark(x, size):
            return x * 100 + 10 * k + 4 + size

        return declare(mark, mag_range=(1, 3), randomly_negate=k == 1, name=str(k))

    return [marker(1), marker(2), marker(3)]


def auto_policy(library, x):
    one, two, three = markers(library)
    steps = [[(one, 0.7, 0), (two, 0.5, 2)], [(three, 1.0, 1)], [(two, 0.2, 1), (two, 1.0, 0)]]
    return module(library, "auto_augment").apply_auto_augment(module(library, "core").Policy("test", 3, steps), x)


def rand_policy(library, x):
    return module(library, "rand_augment").apply_rand_augment(markers(library), x, 2, 1, 3)


def trivial_policy(library, x):
    return module(library, "trivial_augment").apply_trivial_augment(markers(library), x, 3)


@pytest.mark.parametrize("policy", [rand_policy, trivial_policy, auto_policy])
def test_the_draws_have_dalis_distribution(policy):
    zeros = [np.zeros((1, 1, 1), np.float32)] * 4000
    results = samples(compute(partial(policy, raypipe), zeros)), with_dali(partial(policy, dali), zeros)
    ours, theirs = (collections.Counter(np.ravel(values).tolist()) for values in results)
    assert ours.keys() == theirs.keys()
    assert all(abs(ours[key] - count) < 4 * np.sqrt(2 * count) for key, count in theirs.items())


POLICIES = {
    "rand": lambda x: rand_augment.rand_augment(x, n=2, m=20, shape=(30, 40), fill_value=None),
    "trivial": lambda x: trivial_augment.trivial_augment_wide(x, interp_type=raypipe.types.INTERP_NN),
    "auto": lambda x: auto_augment.auto_augment(x, "reduced_cifar10", max_translate_abs=9),
}
MANY = [photo(20 + seed % 5, 30 - seed % 7, seed) for seed in range(40)]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_sample_is_augmented_alike_in_any_batch_and_on_either_device(policy, device):
    whole = compute(POLICIES[policy], MANY, device=device)
    assert (whole.device, whole.layout()) == (device, "HWC")
    assert sum((result != image).any() for result, image in zip(samples(whole), MANY, strict=True)) > 20
    assert_same(samples(compute(POLICIES[policy], MANY[:3], fuse=False)), samples(whole)[:3])
    assert_same(samples(compute(POLICIES[policy], MANY, num_threads=1)), samples(whole))


def test_a_policy_inside_an_if_survives_serialization_and_debug_mode(photos):
    @pipeline_def(batch_size=22, seed=1, executor="local", enable_conditionals=True)
    def recipe():
        files, _ = fn.readers.file(file_root=photos)
        images = fn.decoders.image(files)
        if fn.random.coin_flip():
            images = auto_augment.auto_augment_image_net(images, shape=fn.peek_image_shape(files))
        return images

    expected = samples(recipe().run()[0])
    assert_same(samples(Pipeline.deserialize(recipe().serialize()).run()[0]), expected)
    assert_same(samples(recipe(debug=True).run()[0]), expected)


def test_a_function_sees_only_the_samples_that_chose_it():
    seen = collections.defaultdict(list)

    def case(number):
        note = lambda value: seen[number].append(value.item()) or value  # noqa: E731
        return lambda x: (fn.python_function(x, function=note), x * number)

    with Pipeline(9, 1, executor="local", prefetch_queue_depth=1) as pipe:
        values = numbers(9)
        pipe.set_outputs(*select([case(k) for k in range(4)], values % 3, values))
    same, products = pipe.run()
    assert same.as_array().ravel().tolist() == list(range(9))
    assert products.as_array().ravel().tolist() == [value * (value % 3) for value in range(9)]
    assert {k: set(values) for k, values in seen.items()} == {0: {0, 3, 6}, 1: {1, 4, 7}, 2: {2, 5, 8}}


def test_a_custom_augmentation(device):
    @augmentation(mag_range=np.array([1, 5, 9]), randomly_negate=True, param_device="auto")
    def add(data, amount, *, times):
        assert amount.device == device
        return data + amount * times

    def graph(x, signs):
        return add(x, magnitude_bin=signed_bin(1, signs), times=2, unrelated=None)

    assert np.ravel(samples(compute(graph, BINS, SIGNS, device=device))).tolist() == [10, -6, 17, 0]


def test_excluded_augmentations_are_never_drawn():
    others = [one.name for one in rand_augment.get_rand_augment_suite() if one.name != "solarize"]
    result = compute(lambda x: rand_augment.rand_augment(x, n=1, m=30, excluded=others), IMAGES)
    assert_same(samples(result), [255 - image for image in IMAGES])


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (lambda x: rand_augment.rand_augment(x, n=2, m=31), "`m` is a whole number from 0 to 30"),
        (lambda x: rand_augment.rand_augment(x, n=-1, m=3), "`n` is a whole number"),
        (lambda x: rand_augment.rand_augment(x, 1, 3, excluded=["colour"]), "Did you mean 'color'"),
        (lambda x: rand_augment.rand_augment(x, 1, 3, max_translate_rel=0.1), "for use with `shape`"),
        (lambda x: rand_augment.apply_rand_augment([], x, 1, 3), "no augmentation to choose"),
        (lambda x: rand_augment.apply_rand_augment([augmentations.rotate], x, 1, 3, fill=0), "takes `fill`"),
        (lambda x: rand_augment.apply_rand_augment([augmentations.translate_x], x, 1, 3), "missing .* 'shape'"),
        (lambda x: auto_augment.auto_augment(x, "mnist"), "svhn"),
        (lambda x: auto_augment.auto_augment(x, "reduced_image_net", shape=(1, 1)), "has no translation"),
        (lambda x: Policy("p", 3, [[(augmentations.rotate, 2, 0)]]), "not a probability"),
        (lambda x: Policy("p", 3, [[(augmentations.rotate, 1, 3)]]), "from 0 to 2"),
        (lambda x: Policy("p", 3, [[(augmentations.rotate, 1, None)]]), "needs a magnitude bin"),
        (lambda x: augmentation(lambda data: data), "two positional arguments"),
        (lambda x: augmentations.rotate(x, magnitude_bin=3), "needs `num_magnitude_bins`"),
        (lambda x: augmentations.solarize(x, magnitude_bin=fn.constant(value=5), num_magnitude_bins=5), "from 0 to 4"),
        (lambda x: augmentations.invert(x / 2), "must be uint8"),
        (lambda x: select([lambda: x], fn.constant(value=1)), "1 is not from 0 to 0"),
        (lambda x: select([lambda: x, lambda: x / 2], numbers(4) % 2), "the cases must agree"),
    ],
)
def test_mistakes(graph, problem):
    with pytest.raises((GraphError, OperatorError), match=problem):
        compute(graph, IMAGES)
