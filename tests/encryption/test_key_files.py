"""The cipher, its file, and the commands of a rotation."""

import pytest

from plait.protocol.errors import InvalidSetting, UnreadableLog
from plait.store.encryption.cipher import Cipher, MissingKey
from plait.store.encryption.key_file import key_id, new_key, read_keys, write_keys
from tests.support.shell import Shell, offered

KEY = new_key()


@pytest.fixture
def path(tmp_path):
    write_keys(path := str(tmp_path / "keys"), [KEY], replace=False)
    return path


def test_any_change_to_a_value_is_noticed(path):
    cipher = Cipher()
    assert cipher.encrypt(b"plain") == b"plain"
    cipher.load(path)
    value = cipher.encrypt(b"plain")
    assert cipher.decrypt(value) == cipher.decrypt(b"plain") == b"plain"
    assert cipher.encrypt(b"plain") != value
    assert cipher.encrypt(b"") == b""
    for at in range(1, len(value)):
        for changed in (value[:at], value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]):
            with pytest.raises((UnreadableLog, MissingKey)):
                cipher.decrypt(changed)


def test_a_key_file_is_never_overwritten_by_a_new_one(path, tmp_path):
    with pytest.raises(InvalidSetting, match="exists"):
        write_keys(path, [new_key()], replace=False)
    assert read_keys(path) == [KEY]
    assert [each.name for each in tmp_path.iterdir()] == ["keys"]


def test_no_error_quotes_the_key(tmp_path):
    (cut := tmp_path / "cut").write_text(f"plait-key-{KEY.hex()[:-1]}")
    (empty := tmp_path / "empty").touch()
    for given in (f"plait-key-{KEY.hex()}", KEY.hex(), cut, empty, tmp_path):
        with pytest.raises(InvalidSetting) as caught:
            read_keys(str(given))
        assert KEY.hex()[:16] not in str(caught.value)


def test_a_rotation_as_typed(tmp_path):
    shell, file = Shell(tmp_path), tmp_path / "keys"
    shell.write(
        "app.py",
        """
        from typing import TypedDict
        from plait import END, START, Graph

        graph = Graph("g", TypedDict("S", {"word": str, "ok": bool}, total=False))
        graph.chain(START, graph.compute(lambda s: {"ok": True}, name="n"), END)
        """,
    )
    shell("plait encryption new keys")
    [old] = read_keys(str(file))
    shell("""plait run app.py --id r --input '{"word": "plover"}' --encryption-key keys""")
    assert f"lacks its key {key_id(old)}" in shell("plait show r", exits=2).stderr
    shell.env["PLAIT_ENCRYPTION_KEY"] = "keys"
    [use] = offered(shell("plait encryption add keys").stdout)
    shell(use)
    assert "No key can be dropped" in shell("plait encryption drop keys --yes").stdout
    assert f"no longer needs {key_id(old)}" in shell("plait reencrypt").stdout
    shell("plait encryption drop keys --yes")
    assert list(map(key_id, read_keys(str(file)))) == use.split()[-1:]
    assert file.stat().st_mode & 0o777 == 0o600
    assert "plover" in shell("plait show r --json").stdout
