"""Code in a context, in `show` and in the briefing."""

import re

from helpers import git, ice, write

from icecli.index.index import MAP_KEY

BIG = (
    "def settle(order):\n" + "".join(f"    step{n} = compute({n})\n" for n in range(200)) + "    return refund(order)\n"
)
LICENCE = (
    "MIT License\n\nCopyright (c) 2020\n\nPermission is hereby granted, to any person obtaining a copy\n"
    "of this software and associated documentation files, to deal in the Software without restriction.\n"
)
SHOP = {
    "shop/pay.py": "def refund_order(order):\n    return -order.total\n",
    "shop/cart.py": "from shop.pay import refund_order\n\n\nclass Cart:\n    def cancel(self):\n"
    "        # refund_order is idempotent\n        return refund_order(self.order)\n",
    "shop/admin.py": "from shop import pay\n\n\ndef undo(order):\n    pay.refund_order(order)\n    refund_orders()\n",
    "tests/test_pay.py": "def test_money_comes_back():\n    assert refund_order(ORDER) < 0\n",
}


def ingest(vault, project, files):
    write(project, files)
    vault.ingest(project)


def test_a_long_function_comes_whole_if_it_fits(vault, project):
    ingest(vault, project, {"big.py": BIG})
    assert f"big.py:1-202\n```\n{BIG}```" in vault.context("order refund", budget=4000).text


def test_a_function_that_does_not_fit_keeps_its_signature_and_marks_its_gaps(vault, project):
    ingest(vault, project, {"big.py": BIG})
    context = vault.context("settle: step120", budget=500)
    assert context.tokens <= 500
    assert "def settle(order):" in context.text and "step120 = compute(120)" in context.text
    lines = BIG.split("\n")
    body = context.text.split("```")[1].strip("\n")
    restored = re.sub(r"\[… lines (\d+)-(\d+)\]", lambda gap: "\n".join(lines[int(gap[1]) - 1 : int(gap[2])]), body)
    assert body != restored == BIG.rstrip()
    assert all(item.text == "\n".join(lines[item.start_line - 1 : item.end_line]) for item in context.items)


def test_lesser_definitions_come_as_a_line_each(vault, project):
    body = "".join(f"    part{n} = invoice.line({n})\n" for n in range(8))
    ingest(vault, project, {"bill.py": "\n".join(f"def send_invoice_{n}(invoice):\n{body}" for n in range(30))})
    text = vault.context("send invoice", budget=1000).text
    pointers = re.findall(r"(?m)^- bill\.py:(\d+): def send_invoice_(\d+)\(invoice\):$", text)
    assert body in text and pointers
    assert all(int(line) == 10 * int(number) + 1 for line, number in pointers)


def test_show_prints_the_whole_definition(vault, project):
    ingest(vault, project, {"big.py": BIG})
    shown = ice("show", "settle").stdout
    assert "Defined in big.py:1-202" in shown
    assert all(line in shown for line in BIG.split("\n"))


def test_show_lists_calls_but_not_imports_comments_or_longer_names(vault, project):
    ingest(vault, project, SHOP)
    assert vault.show("refund_order").text.partition("Called or used by\n")[2].split("\n") == [
        "  shop/admin.py:5: pay.refund_order(order)  (in undo)",
        "  shop/cart.py:7: return refund_order(self.order)  (in Cart.cancel)",
        "  tests/test_pay.py:2: assert refund_order(ORDER) < 0  (in test_money_comes_back)",
    ]
    assert "Defined in shop/pay.py:1-2" in vault.show("pay.refund_order").text


def test_a_context_says_who_calls_and_what_tests(vault, project):
    ingest(vault, project, SHOP)
    for question in ("who calls refund_order?", "where is `refund_order()` used?", "callers of pay.refund_order"):
        text = vault.context(question).text
        assert "- shop/cart.py:7: " in text and "- shop/admin.py:5: " in text
    tested = vault.context("where is refund_order tested?").text
    assert "(in test_money_comes_back)" in tested and "- shop/admin.py:5: " not in tested


def test_a_licence_comes_only_when_asked_for(vault, project):
    header = "".join(f"# {line}\n" for line in LICENCE.split("\n"))
    code = "def copy_files(person):\n    return person.permission\n"
    ingest(vault, project, {"LICENSE": LICENCE, "files.py": f"{header}\n{code}", "license.py": "def copy_key(): ...\n"})
    text = vault.context("which person has permission to copy files?").text
    assert code in text and "hereby granted" not in text
    assert "LICENSE:1-" in vault.context("what license is this software under?").text
    assert "def copy_key" in vault.context("copy_key").text


def test_the_map_names_what_is_used_most(vault, project):
    unused = {f"shop/report{n}.py": BIG.replace("settle", f"draw_report{n}") for n in range(8)}
    ingest(vault, project, SHOP | unused)
    text = vault.context().text
    assert "shop/ (11 files): pay.py (refund_order)" in text and "draw_report" not in text


def test_a_file_with_uncommitted_changes_comes_first(vault, project):
    code = "def {}(order):\n    return order.shipping_fee\n"
    write(project, {"a.py": code.format("one"), "b.py": code.format("two")})
    git(project, "add", "a.py", "b.py")
    git(project, "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "Start")
    for name in ("b.py", "a.py"):
        git(project, "checkout", "--", "a.py", "b.py")
        ingest(vault, project, {name: (project / name).read_text() + "\n"})
        assert vault.search("shipping fee")[0].path == name


def test_the_kept_map_follows_the_files_and_a_purge_drops_it(vault, project):
    ingest(vault, project, SHOP)
    first = vault.context().text
    assert "pay.py (refund_order)" in first and vault._store.index.get(MAP_KEY) and vault.context().text == first
    ingest(vault, project, {"shop/zanzibarquux.py": "RATE = 2\n"})
    assert "zanzibarquux.py" in vault.context().text
    (project / "shop/zanzibarquux.py").unlink()
    vault.ingest(project)
    vault.remember("The tax code is zanzibarquux.")
    vault.forget(match="zanzibarquux", purge=True)
    assert not any(b"zanzibarquux" in path.read_bytes() for path in project.glob(".icevault/cache/index.db*"))
    assert vault.context().text == first
    (project / "shop/admin.py").unlink()
    vault.ingest(project)
    assert "admin.py" in first and "admin.py" not in vault.context().text
