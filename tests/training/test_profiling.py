from nmt.training.profiling import shared_time


def test_time_under_a_long_kernel_in_another_lane_is_not_idle():
    spans = [("long", 0, 10), ("short", 1, 2), ("short", 5, 7), ("last", 12, 13)]
    assert shared_time(spans) == {"long": 7, "short": 3, "(idle)": 2, "last": 1}
