import codecs
import gzip
import random

import pytest

from plait.audit.records.json_lines import Position, read_lines
from plait.protocol.errors import InvalidValue
from plait.text import decode_text

TEXT = "Café policy\n\n“Refunds” over €100 need approval.\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_as_people_save_it(encoding, ending):
    assert decode_text(TEXT.replace("\n", ending).encode(encoding)) == TEXT


def test_other_scripts_in_utf_16_without_a_mark():
    text = "Возврат товара в течение месяца\n"
    assert decode_text(text.encode("utf-16-le")) == text


@pytest.mark.parametrize("text", ["", "1", "{}", "x_y", "™", "café", '{"a": "~ £5"}', "€x_yOK"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_text_is_not_mistaken(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(encoding):
    text = "word " * 100_000 + TEXT
    assert decode_text(text.encode(encoding)) == text


def test_colour_codes_and_the_marks_of_joined_files_are_dropped():
    data = b"\x1b[32mPaid\x1b[0m\n" + TEXT.encode("utf-8-sig") * 2 + b"\x1a"
    assert decode_text(data) == "Paid\n" + TEXT * 2


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        bytes(100),
        gzip.compress(TEXT.encode(), mtime=0),
        random.Random(1).randbytes(4000).replace(b"\0", b"a"),
        codecs.BOM_UTF16_LE + b"a",
    ],
    ids=["png", "zeros", "gzip", "noise", "cut"],
)
def test_binary_data_is_refused(data):
    with pytest.raises(InvalidValue, match="binary"):
        decode_text(data)


@pytest.mark.parametrize("text", ["%PDF-1.4 is a header", "GIF89a is too", "ding\a", "\x1b[2Jé"])
def test_utf_8_is_read_whatever_it_resembles(text):
    assert decode_text(text.encode()) == text


def test_a_short_log_full_of_colour_is_text():
    assert decode_text(b"\x1b[31mred\x1b[0m\n" * 5) == "red\n" * 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_json_lines_may_be_mostly_in_another_script(encoding, tmp_path):
    run, path = "中" * 200, tmp_path / "a.jsonl"
    path.write_text(f'{{"run": "{run}"}}\n', encoding)
    assert [value for _, value in read_lines(path, Position())] == [{"run": run}]
