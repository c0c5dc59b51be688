import json

import pytest
from helpers import ice, texts, write

from icecli.base.encoding import decode, has_two_encodings
from icecli.vault.blocklist import Forgotten
from icecli.vault.document import Document

UNICODE = [
    (bom, codec) for codec in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be") for bom in ("", "\ufeff")
]


@pytest.mark.parametrize(
    ("text", "codec", "query"),
    [("Сервер deploy стоит в Москве.", "cp1251", "deploy"), ("backup 服务器在上海。", "gbk", "backup")],
)
def test_a_note_in_a_legacy_encoding_is_read(vault, text, codec, query):
    write(vault.path, {"notes/ru.md": text.encode(codec)})
    assert texts(vault.search(query, depth="fast")) == [text]


@pytest.mark.parametrize(("comment", "codec"), [("Расчёт налога", "cp1251"), ("计算运费", "gbk"), ("Größe", "cp1252")])
def test_code_in_a_legacy_encoding_is_read(vault, project, comment, codec):
    code = f"# {comment}\ndef tax(x):\n    return x * 0.2"
    write(project, {"a.py": code.encode(codec)})
    vault.ingest(project, embed="none")
    assert texts(vault.search("tax", depth="fast")) == [code]


@pytest.mark.parametrize(("bom", "codec"), UNICODE)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_unicode_file_reads_clean_and_is_edited_in_kind(bom, codec, line_end):
    def saved(text):
        return (bom + text.replace("\n", line_end)).encode(codec)

    text = "# Notes\n\n- The café in 上海 opens early 😀\n"
    assert decode(saved(text)) == text and not has_two_encodings(saved(text))
    document = Document("NOTES.md", saved(text))
    document.append("Привет", {"id": "new"})
    assert document.to_bytes() == saved(text + "- Привет <!-- ice id=new -->\n")
    assert Forgotten.parse(saved("forgot abc\n")).ids == {"abc"}


def test_a_legacy_file_keeps_its_encoding_and_takes_any_text(vault):
    data = "- Сервер deploy стоит в Москве.\r\n".encode("cp1251")
    write(vault.path, {"NOTES.md": data})
    added = "Обед в полдень, 在上海 😀 &#233;"
    vault.remember(added)
    after = (vault.path / "NOTES.md").read_bytes()
    assert after.startswith(data) and "Обед в полдень".encode("cp1251") in after
    assert after.count(b"\n") == after.count(b"\r\n")
    assert texts(vault.memories()) == ["Сервер deploy стоит в Москве.", added]


@pytest.mark.parametrize(
    "text", ["Plain.", "a +ADw-b+AD4- c", "~{<:Ky2;S{#,NpJ)l6HK!#~}", 'Use <meta charset="koi8-r">', "a \x1b[31mred"]
)
def test_ascii_that_resembles_another_encoding_takes_any_text(text):
    document = Document("NOTES.md", f"- {text}\n".encode())
    document.append("Привет, café", {"id": "new"})
    assert texts(Document("NOTES.md", document.to_bytes()).memories()) == [text, "Привет, café"]


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_the_whole_file_decides(codec):
    text = "plain words\n" * 30_000 + "The café serves crème brûlée.\n"
    assert decode(text.encode(codec)) == text


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_a_long_transcript_is_read_in_its_encoding(vault, project, codec):
    said = [{"role": "user", "content": "backup 服务器在上海。"}]
    said += [{"role": "assistant", "content": f"{n} " + "服务器在上海😀" * 2000} for n in range(10)]
    write(project, {"chat.json": json.dumps(said, ensure_ascii=False).encode(codec)})
    vault.import_transcripts(project / "chat.json", embed="none")
    assert "backup 服务器在上海。" in vault.search("backup", depth="fast")[0].text


def test_binary_is_not_text_and_nothing_is():
    assert decode(b"\x89PNG\r\n\x1a\n" + bytes(range(256))) is None
    assert decode(b"") == ""


def test_one_broken_byte_in_a_transcript_spoils_no_other_text(vault, tmp_path):
    lines = [b'{"role":"user","content":"cut \xe2\x80"}', '{"role":"assistant","content":"Zoë lives in 上海"}'.encode()]
    (tmp_path / "chat.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    vault.import_transcripts(tmp_path / "chat.jsonl", embed="none")
    assert vault.search("lives", depth="fast")[0].text == "Zoë lives in 上海"


def test_a_windows_page_to_which_the_release_added_utf8_opens_whole(vault):
    added = "- Zoë runs the Zürich office <!-- ice id=zzs9vech87 at=2026-12-27T10:22Z weight=5 -->\n"
    (vault.path / "NOTES.md").write_bytes("- The café opens at nine.\n".encode("cp1252") + added.encode())
    assert [memory.text for memory in vault.memories()] == ["The café opens at nine.", "Zoë runs the Zürich office"]


@pytest.mark.parametrize(
    ("first", "appended"),
    [("utf-8", "utf-16-le"), ("utf-8", "utf-16"), ("utf-8", "cp1252"), ("cp1252", "utf-8"), ("utf-16", "utf-8")],
)
@pytest.mark.parametrize(("name", "command"), [("CONSTRAINTS.md", "context"), ("NOTES.md", "status")])
def test_a_file_in_two_encodings_is_named(vault, first, appended, name, command):
    data = "# Title\n\n- Ask Zoë first.\n".encode(first) + "- Never rename Cafés.\r\n".encode(appended)
    (vault.path / name).write_bytes(data)
    done = ice(command)
    assert f"{name} mixes two text encodings" in " ".join((done.stdout + done.stderr).split())
    assert (vault.path / name).read_bytes() == data
    assert command == "status" or "- Ask Zo" in done.stdout
