"""PDF, Word, tables and Obsidian's markdown. Every document is made here."""

import io
import subprocess
import sys
import zipfile

import pytest
from helpers import git

from icecli.base import limits
from icecli.workspace.read import Skipped, read_file

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
STEPS = ["Freeze the branch.", "Bump the version.", "Tag the release.", "Upload the wheel.", "Announce it."]


def pdf(*pages, trailer=""):
    """A page is its text, or None for a picture."""
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for text in pages:
        drawn = f"BT /F 12 Tf 50 700 Td ({text}) Tj ET" if text else "BI /W 1 /H 1 /CS /G /BPC 8 ID x EI"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{font}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def paragraph(text, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"


def docx(body):
    numbering = (
        f'<w:numbering {W}><w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:numFmt w:val="decimal"/></w:lvl>'
        '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num></w:numbering>'
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:document {W}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/numbering.xml", numbering)
    return data.getvalue()


def ingest(vault, project, name, data):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_bytes(data.encode() if isinstance(data, str) else data)
    vault.ingest(project)


@pytest.fixture(params=["notes", "ingested"])
def add_page(request, vault, project):
    if request.param == "notes":
        return lambda name, text: write_note(project, name, text)
    return lambda name, text: ingest(vault, project, name, text)


def write_note(project, name, text):
    path = project / ".icevault/notes" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_a_pdf_is_cited_by_page_and_parsed_once(vault, project, monkeypatch):
    ingest(vault, project, "manual.pdf", pdf("Welcome aboard.", None, "The boiler pressure is 3 bar."))
    with monkeypatch.context() as patched:
        patched.setattr("icecli.workspace.read._convert_document", lambda *_: pytest.fail("parsed again"))
        (project / "manual.pdf").touch()
        vault.ingest(project)
        assert "[page 3]\nThe boiler pressure is 3 bar." in vault.context("boiler pressure").text
        assert "page 3" in vault.search("boiler pressure")[0].why
    (project / "manual.pdf").write_bytes(pdf("The boiler pressure is 4 bar."))
    assert "[page 1]\nThe boiler pressure is 4 bar." in vault.context("boiler pressure").text


def test_a_word_file_keeps_its_headings_lists_and_tables(vault, project):
    step = '<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>'
    body = paragraph("Leave", '<w:pStyle w:val="Heading1"/>') + paragraph("Some filler on other things. " * 9) * 20
    body += paragraph("Ask for a sabbatical.", step) + paragraph("Wait &amp; see.", step)
    body += f"<w:tbl><w:tr><w:tc>{paragraph('Days')}</w:tc><w:tc>{paragraph('30')}</w:tc></w:tr></w:tbl>"
    ingest(vault, project, "handbook.docx", docx(body))
    hit = vault.search("sabbatical")[0]
    assert hit.start_line > 1 and hit.text.startswith("# Leave\n")
    assert hit.text.endswith("1. Ask for a sabbatical.\n2. Wait & see.\n\n| Days | 30 |")


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"
UNREADABLE = {
    "scan.pdf": (lambda: pdf(None), "scanned"),
    "locked.pdf": (lambda: pdf("Hello", trailer=LOCK), "encrypted"),
    "cut.pdf": (lambda: pdf("Hello")[:60], "broken document"),
    "cut.docx": (lambda: docx(paragraph("Hello"))[:90], "broken document"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    "bomb.docx": (lambda: docx(" " * limits.DOCUMENT_BYTES), "too large"),
    "blank.docx": (lambda: docx(""), "empty"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_document_is_skipped_with_its_reason(tmp_path, name):
    make, reason = UNREADABLE[name]
    (tmp_path / name).write_bytes(make())
    with pytest.raises(Skipped, match=reason):
        read_file(tmp_path, name)


@pytest.mark.parametrize(
    ("fault", "seconds", "reason"),
    [
        ("import time; time.sleep(600)", 0.5, "too slow"),
        ("import os; os.abort()", 60, "broken document"),
        ("bytearray(2**31)", 60, "too large"),
    ],
)
def test_a_fault_in_the_parser_costs_only_that_file(tmp_path, monkeypatch, fault, seconds, reason):
    (tmp_path / "pypdfium2.py").write_text(fault)
    (tmp_path / "a.pdf").write_bytes(pdf("Hello"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(limits, "PARSER_SECONDS", seconds)
    with pytest.raises(Skipped, match=reason):
        read_file(tmp_path, "a.pdf")


@pytest.mark.parametrize(
    ("name", "separator", "above"),
    [
        ("parts.csv", ",", ""),
        ("parts.csv", ";", "Stock list;;\n\n"),
        ("parts.tsv", "\t", ""),
        ("parts.csv", "|", "sep=|\n"),
    ],
)
def test_a_row_comes_with_its_header(vault, project, name, separator, above):
    rows = ["sku,price,stock", *(f"part{n},{7 * n},{n % 50}" for n in range(1000))]
    ingest(vault, project, name, above + "\n".join(rows).replace(",", separator))
    for query in ("what is the price of part700?", "part700"):
        first = vault.context(query, budget=1000).items[0].text.replace(separator, ",").split("\n")
        assert first[0] == "sku,price,stock" and "part700,4900,0" in first


def test_a_quoted_line_end_does_not_end_a_row(vault, project):
    rows = [f'item{n},"first line\nsecond, line\nremark{n}"' for n in range(200)]
    ingest(vault, project, "a.csv", "\r\n".join(['name,"long\nremark"', *rows]))
    for n in range(100, 120):
        text = vault.search(f"remark{n}")[0].text
        assert text.startswith('name,"long\nremark"\nitem') and rows[n] in text


@pytest.mark.parametrize("query", ["how do I release?", "release: upload the wheel"])
def test_a_numbered_list_comes_whole_and_in_order(vault, add_page, query):
    steps = [f"{n}. {step}" for n, step in enumerate(STEPS, 1)]
    add_page("release.md", "# Release\n\n" + "\n".join(steps))
    text = " ".join(vault.context(query).text.split())
    assert text.count(" ".join(steps)) == text.count("Upload") == 1


def test_a_long_list_is_not_cut_and_keeps_the_code_between_its_steps(vault, add_page):
    steps = [f"{n}. Turn valve{n}. {'Then wait for the gauge. ' * 8}\n\n```\nopen {n}\n```\n" for n in range(1, 13)]
    add_page("plant.md", "# Start\n\n" + "\n".join(steps))
    text = vault.search("valve7")[0].text
    places = [text.index(f"{n}. Turn valve{n}.") for n in range(1, 13)]
    assert places == sorted(places) and "open 7" in text


@pytest.mark.parametrize("query", ["Nightjar", "billing rewrite", "fintech"])
def test_front_matter_finds_the_page(vault, add_page, query):
    front = "---\ntitle: Nightjar\naliases:\n  - Billing rewrite\ntags: [work/fintech]\n---\n"
    add_page("other.md", "Lunch is at noon.")
    add_page("202601.md", front + "Mara leads it.\n")
    assert "Mara leads it." in vault.context(query).text


def test_the_briefing_leaves_out_scaffolding(vault, project):
    parts = ["- [x] Buy milk", "{{date}} <% tp.file.title %>", "```dataview\nLIST\n```", "%%my salary is low%%"]
    write_note(project, "day.md", "\n\n".join([*parts, "The API lives in Frankfurt."]))
    write_note(project, "Templates/meeting.md", "Attendees go here.")
    assert [item.text for item in vault.context().items if item.kind == "note"] == ["The API lives in Frankfurt."]
    assert "Buy milk" in vault.context("buy milk").text


def test_an_ingested_obsidian_folder_is_only_its_pages(vault, project):
    for name in (".obsidian/app.json", ".trash/old.md", "Templates/day.md", "day.md"):
        ingest(vault, project, f"wiki/{name}", "The API lives in Frankfurt.")
    assert [hit.path for hit in vault.search("Frankfurt")] == ["wiki/day.md"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_are_never_recalled(vault, add_page, line_end):
    page = "# Pay %%salary%%\n\nPayday is Friday. %%low salary%%\n\n%%\nsalary\n\n## salary\n\n- salary\n%%\n\n"
    add_page("pay.md", (page + "Payday uses `%%d` and `%%s`.\n\n%% salary, never closed").replace("\n", line_end))
    shown = vault.context("payday salary").text.removesuffix("payday salary\n") + vault.context().text
    assert "Payday is Friday." in shown and "`%%d` and `%%s`" in shown
    assert "salary" not in shown + repr(vault.memories()) + repr(vault.search("salary payday"))


def test_a_purge_reaches_a_comment_and_leaves_the_rest_of_it_hidden(vault, project):
    page = write_note(project, "day.md", "%%\nThe word is zebrafish.\n\nMy salary is low.\n%%\n\nTea is free.\n")
    vault.remember("Lunch is at noon.")
    vault.forget(match="zebrafish", purge=True)
    assert "zebrafish" not in page.read_text() + str(git(project / ".icevault", "log", "--all", "-p"))
    assert "salary" in page.read_text()
    assert {memory.text for memory in vault.memories()} == {"Lunch is at noon.", "Tea is free."}


def test_concurrent_contexts_all_show_a_changed_file(vault, project):
    ingest(vault, project, "pay.py", code := "def refund_order(order):\n    order.refund()\n")
    (project / "pay.py").write_text(code + "    order.close()\n")
    command = [sys.executable, "-m", "icecli", "context", "refund_order", "--depth", "fast"]
    readers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(6)]
    assert ["order.close()" in reader.communicate()[0] for reader in readers] == [True] * 6
