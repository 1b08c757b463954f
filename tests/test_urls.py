import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.urls import redact


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("amqp://ann:secret@host:5672/shop", "amqp://ann:***@host:5672/shop"),
        ("amqp://ann:se@c/r#et@host", "amqp://ann:***@host"),
        ("amqp:/ann:secret@host", "amqp:/ann:***@host"),
        ("ann:secret@host", "ann:***@host"),
        ("amqp://ann:secret", "amqp://ann:***"),
        ("postgresql://host/db?password=secret&a=1", "postgresql://host/db?password=***&a=1"),
        ("postgresql://host/db?sslpassword=sec@ret", "postgresql://host/db?sslpassword=***"),
        ("postgresql://host:1/db?password=sec@ret", "postgresql://host:***"),
        ("host=db password=secret", "host=db password=***"),
    ],
)
def test_passwords_are_hidden(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "url", ["", "amqp://ann@host:5672/", "amqp://[::1]:5672", "sqlite:///a:b.db", "memory://"]
)
def test_a_url_without_a_password_is_unchanged(url):
    assert redact(url) == url


@given(st.text(":/@?#&=% \n[]1"), st.text(":/@?#&=% \n[]1"))
def test_no_punctuation_lets_a_password_out(before, after):
    assert "secret" not in redact(f"amqp://ann:{before}secret{after}@host/")
