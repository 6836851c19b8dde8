import pytest

from evoharness.report.words import DOLLARS, NUMBER, PERCENT, POINTS, Estimate, listed


@pytest.mark.parametrize(
    ("unit", "estimate", "said"),
    [
        (POINTS, Estimate(0.123, -0.01, 0.25), "+12.3 points (−1.0 to +25.0)"),
        (POINTS, Estimate(-0.0001), "0.0 points"),
        (PERCENT, Estimate(None), "undefined"),
        (DOLLARS, Estimate(0.15, 0.1, 0.2), "$0.150 ($0.100 to $0.200)"),
        (DOLLARS, Estimate(-0.00001234), "−$0.0000123"),
        (NUMBER, Estimate(12345.6, 0.0, 99.96), "12,346 (0 to 100)"),
    ],
)
def test_numbers_read_as_people_write_them(unit, estimate, said):
    assert unit.say(estimate) == said


def test_a_long_list_ends_in_a_count():
    assert [listed("abcdefg"[:n]) for n in (1, 2, 5, 7)] == [
        "a",
        "a and b",
        "a, b, c, d and e",
        "a, b, c, d and 3 more",
    ]


def test_a_value_that_never_varied_can_lie_below_an_interval_but_not_below_another_such():
    assert Estimate(0).below(Estimate(4, 3, 5))
    assert not Estimate(3.5).below(Estimate(4, 3, 5))
    assert not Estimate(0).below(Estimate(4))


def test_only_a_whole_interval_has_a_sign():
    estimates = [Estimate(1, 0.1, 2), Estimate(-1, -2, -0.1), Estimate(1, 0, 2), Estimate(1)]
    assert [estimate.sign for estimate in estimates] == [1, -1, 0, 0]
