from concurrent.futures import ThreadPoolExecutor

import pytest
from structlog.testing import capture_logs

from plait.graph.retriever import Retriever
from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.retrieval import FolderRetriever
from plait.retrieval.chunks import MAX_CHUNK, chunks

POLICY = """# Refunds

Damaged goods are refunded in full.

Refunds over €100 need the café manager's approval.

Shipping takes three days.
"""


@pytest.fixture
def retriever(tmp_path):
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk" / "policy.md").write_text(POLICY, encoding="utf-8")
    return FolderRetriever(tmp_path)


def sources(retriever, query):
    return [passage.source for passage in retriever.retrieve(query)]


def test_the_best_paragraph_comes_first_with_its_source(retriever):
    assert isinstance(retriever, Retriever)
    best, second = retriever.retrieve("Who approves a refund?")
    assert best.text == "Refunds over €100 need the café manager's approval."
    assert (best.source, best.metadata) == (
        "desk/policy.md:5",
        {"path": "desk/policy.md", "line": 5},
    )
    assert second.text == "# Refunds\n\nDamaged goods are refunded in full."
    assert best.score > second.score
    assert sources(FolderRetriever(retriever.folder, limit=1), "refund approval") == [best.source]


@pytest.mark.parametrize(
    "query", ['"shipping', "NOT shipping", "text:shipping*", "NEAR(shipping", "shipping\0\ud800^-"]
)
def test_a_query_is_never_syntax(retriever, query):
    assert sources(retriever, query) == ["desk/policy.md:7"]


@pytest.mark.parametrize("query", ["", "?!", "\u0301", "what is the weather"])
def test_a_query_that_matches_nothing(retriever, query):
    assert retriever.retrieve(query) == []


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("A \ufb01nal no\u00adtice.", "notice"),
        ("A \ufb01nal notice.", "FINAL"),
        ("Cafe\u0301 hours.", "café"),
        ("退款需要经理批准。", "谁批准退款"),
        ("धनवापसी नीति", "नीति"),
    ],
)
def test_spellings_and_scripts(tmp_path, text, query):
    (tmp_path / "NOTE.TXT").write_text(text, encoding="utf-16")
    assert [passage.text for passage in FolderRetriever(tmp_path).retrieve(query)] == [text]


def test_changed_new_and_deleted_files_are_noticed(retriever):
    note = retriever.folder / "note.txt"
    assert sources(retriever, "pears") == []
    note.write_text("pears")
    assert sources(retriever, "pears") == ["note.txt:1"]
    note.write_text("plums")
    assert (sources(retriever, "pears"), sources(retriever, "plums")) == ([], ["note.txt:1"])
    note.unlink()
    assert sources(retriever, "plums") == []


def test_binary_hidden_and_other_files_are_left_out(retriever):
    (retriever.folder / "scan.txt").write_bytes(b"shipping \0\0\0\1\2")
    (retriever.folder / ".draft.md").write_text("shipping")
    (retriever.folder / "rates.csv").write_text("shipping")
    (retriever.folder / "link.md").symlink_to("nowhere")
    with capture_logs() as logs:
        assert sources(retriever, "shipping") == sources(retriever, "ships") == ["desk/policy.md:7"]
    [warning] = logs
    assert warning["file"].endswith("scan.txt")
    assert sources(FolderRetriever(retriever.folder, patterns="*.csv"), "ship") == ["rates.csv:1"]


def test_threads_share_one_retriever(retriever):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: sources(retriever, "shipping"), range(40)))
    assert results == [["desk/policy.md:7"]] * 40


def test_a_missing_folder_is_reported_on_use(tmp_path):
    retriever = FolderRetriever(tmp_path / "policies")
    with pytest.raises(InvalidSetting, match="policies does not exist"):
        retriever.retrieve("refund")
    with pytest.raises(InvalidValue, match="limit"):
        FolderRetriever(tmp_path, limit=0)


@pytest.mark.parametrize("separator", [" ", "\n", "\n\n"])
def test_long_text_is_cut_without_losing_a_word(separator):
    words = [f"word{n}" for n in range(2000)]
    pieces = [text for _, text in chunks(separator.join(words))]
    assert max(map(len, pieces)) <= MAX_CHUNK
    assert " ".join(pieces).split() == words


@pytest.mark.parametrize(
    ("text", "other", "query"),
    [
        ("สินค้าชำรุดเปลี่ยนได้ทันที", "ร้านเปิดทุกวัน", "ชำรุด"),
        ("ຂ້ອຍຮັກພາສາລາວ", "ສະບາຍດີ", "ພາສາ"),
        ("ខ្ញុំស្រលាញ់ភាសាខ្មែរ", "អរគុណ", "ភាសា"),
        ("မြန်မာစာအုပ်ဆိုင်", "ကျေးဇူး", "စာအုပ်"),
        ("我们卖绿茶", "配送需要三天", "茶"),
        ("तीन दिन", "बड़ा दान", "दिन"),
        ("كَتَبَ الوَلَدُ", "ذهب", "كتب"),
        ("שָׁלוֹם", "תודה", "שלום"),
        ("\u26a0\ufe0fFragile", "Sturdy", "fragile"),
    ],
)
def test_scripts_without_spaces_or_with_marks(tmp_path, text, other, query):
    (tmp_path / "note.txt").write_text(text, encoding="utf-8")
    (tmp_path / "other.txt").write_text(other, encoding="utf-8")
    assert [passage.text for passage in FolderRetriever(tmp_path).retrieve(query)] == [text]
