"""Work that must stay small when the input is large. The times themselves are in benchmarks/growth.py."""

from helpers import texts


def test_thousands_of_pasted_notes_are_found_by_words_while_their_vectors_follow(vault):
    notes = "".join(f"- Service svc{n} listens on port {10000 + n}.\n" for n in range(2000))
    (vault.path / "NOTES.md").write_text(notes)
    assert "port 11942" in texts(vault.search("Which port does svc1942 listen on?"))[0]
    first = len(vault._store.index.notes.vectors)
    assert "port 11943" in vault.context("What port does the service svc1943 listen on?", budget=300).text
    assert 0 < first < len(vault._store.index.notes.vectors) < 1000
