from plait.credentials import tls_problem, was_reset


def test_errors_that_cause_each_other_are_read_to_an_end():
    one, other = ConnectionError("reset"), RuntimeError("closed")
    one.__cause__, other.__cause__ = other, one
    assert tls_problem(one, "cafile=", "certfile=") is None
    assert not was_reset(one)
