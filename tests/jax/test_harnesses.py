"""A quick share of what harnesses.py compares: a case or two for each kind of rule."""

import pytest
from harnesses import HARNESSES, verdict

GROUPS = """argmax atan2 bitcast_convert_type cbrt cholesky conv_general_dilated cummax cumsum div
    convert_element_type dot_general dynamic_slice dynamic_update_slice erfc gather integer_pow pad
    population_count reduce reduce_precision reduce_window_max reduce_window_mul rem
    rng_bit_generator round scatter scatter_add select_and_gather_add select_and_scatter_add
    shift_right_arithmetic sort top_k triangular_solve"""


def cases_of(group):
    return [
        name
        for name, harness in HARNESSES.items()
        if harness.group_name == group and harness.filter("cpu") and "complex" not in name
    ]


@pytest.mark.parametrize("group", GROUPS.split())
def test_a_group_matches_the_cpu(group):
    names = cases_of(group)
    assert [verdict(name) for name in (names[0], names[len(names) // 2])] == ["ok", "ok"]


def test_what_is_lacking_is_refused_by_name():
    assert verdict(cases_of("qr")[0]).startswith("refused: the operator custom_call")
