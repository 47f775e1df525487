"""Random graphs against ONNX Runtime, and damaged ones. `fuzz.py` is the long mode."""

from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fuzzing import mutations, properties
from fuzzing.graphs import random_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def seeded(count):
    """A smaller seed is no simpler a case, so it is `fuzz.py --seed` that cuts a failure down."""
    options = settings(
        max_examples=count, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
    )
    return lambda test: options(given(seed=st.integers(0, 10**6))(test))


@seeded(40)
def test_answers_are_right_while_sizes_change(seed):
    random = Random(seed)
    properties.check_answers(*random_graph(random), properties.random_target(random))


@pytest.mark.parametrize(
    "target",
    [
        {"family": "gpu", "disabled": "fusion,patterns"},
        {"family": "gpu", "max_bindings": 8, "max_binding_bytes": properties.SMALL_BINDING},
        {"family": "cpu", "on_device": True},
    ],
    ids=["unfused", "small limits", "on the device"],
)
@seeded(6)
def test_answers_do_not_depend_on_the_target(target, seed):
    properties.check_answers(*random_graph(Random(seed)), target)


@seeded(15)
def test_a_prepared_model_is_the_same_and_its_shapes_are_true(seed):
    properties.check_prepared(*random_graph(Random(seed)), {"family": "cpu"})


@seeded(60)
def test_a_damaged_model_is_run_or_refused(seed):
    random = Random(seed)
    b, outputs = random_graph(random)
    model, (feeds, *_) = b.model(outputs)
    mutations.check_survives(*mutations.mutated(random, model, feeds), family="gpu")
