import argparse
import json
import math
from dataclasses import dataclass

import numpy as np
import pytest

from amxsmall import checks
from amxsmall.cli import values
from amxsmall.errors import UsageError

NO_NUMBERS = [None, "1", [1], math.nan, math.inf]


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        (checks.WHOLE, [0, 10**400, np.int8(3)], [-1, 1.0, *NO_NUMBERS]),
        (checks.COUNT, [1, True], [0, 1.5, *NO_NUMBERS]),
        (checks.not_bool(checks.whole(1, 5)), [1, 5], [0, 6, True]),
        (checks.FRACTION, [0, 1, np.float32(0.5)], [-0.01, 1.01, *NO_NUMBERS]),
        (checks.POSITIVE, [1e-30, 7], [0, *NO_NUMBERS]),
        (checks.NON_NEGATIVE, [0, 7.5], [-1e-30, *NO_NUMBERS]),
        (checks.NUMBERS, [(), [1, -2.5]], [1, "1", [math.nan]]),
        (checks.BOOLEAN, [False], [0, "no", None]),
        (checks.optional(checks.one_of("ab", "c")), ["ab", None], ["a", "", np.array(["ab", "c"])]),
        (checks.STRINGS, [[], ("a", "b")], ["ab", ["a", 1], None]),
        (checks.STRING_OR_STRINGS, ["ab", ["a"]], [b"ab", 1]),
    ],
    ids=lambda value: getattr(value, "wanted", ""),
)
def test_a_rule_allows_up_to_its_edges_and_refuses_the_rest_by_name(rule, allowed, refused):
    assert [checks.check("size", value, rule) for value in allowed] == allowed
    for value in refused:
        with pytest.raises(UsageError) as caught:
            checks.check("size", value, rule)
        assert str(caught.value) == f"size must be {rule.wanted}, not {value!r:.40}"


def test_numpy_numbers_in_settings_can_be_stored_as_json():
    @dataclass(frozen=True)
    class Settings:
        rows: int
        share: float

    settings = Settings(np.int64(3), np.float32(0.5))
    checks.check_fields(settings, rows=checks.COUNT, share=checks.FRACTION)
    assert json.dumps(vars(settings)) == '{"rows": 3, "share": 0.5}'


@pytest.mark.parametrize("text", ["0", "-1", "1.5", "many", ""])
def test_a_flag_is_refused_in_the_words_of_its_rule(text):
    assert values.count("12") == 12
    with pytest.raises(argparse.ArgumentTypeError, match="is not a whole number from 1 up"):
        values.count(text)
