"""What `ice remember`, `list` and `edit` need beyond `Vault`."""

from icecli.base.clock import has_expired
from icecli.base.encoding import one_line, repair
from icecli.base.ids import resolve_prefix
from icecli.sdk.operations import exclusive, run_indexed
from icecli.sdk.vault import Vault
from icecli.vault.document import Memory
from icecli.vault.layout import RULES
from icecli.vault.scrub import shown_document


def global_rules(vault: Vault) -> list[Memory]:
    """Those that join this vault's own."""
    with exclusive(store := vault._store):
        documents = [shown_document(each.folder, store.reporter, RULES) for each in store.parents if each.is_global]
    return [rule for document in documents for rule in document.memories()]


def locate(vault: Vault, prefix: str) -> Memory | None:
    """Read from the files, and not the index, so that its lines are those that an editor will see.

    None if nothing has that id. If something else has, the error says what.
    """
    memories = [*vault.memories(), *vault.memories(kind="archive")]
    id_ = resolve_prefix(prefix, (memory.id for memory in memories))
    if found := next((memory for memory in memories if memory.id == id_), None):
        return found
    from icecli.memory.lookup import something_else

    if error := run_indexed(vault._store, something_else, vault._store, repair(prefix)):
        raise error
    return None


def rule_saying(vault: Vault, text: str) -> Memory | None:
    """The rule that pins these very words in every context."""
    with exclusive(store := vault._store):
        rules = shown_document(store.folder, store.reporter, RULES).memories()
    pinned = (rule for rule in rules if not (rule.scope or "agent" in rule.meta or has_expired(rule.meta)))
    return next((rule for rule in pinned if one_line(rule.text) == one_line(text)), None)


def reads_like_rule(text: str) -> bool:
    from icecli.learning.marks import DOUBTFUL, RULE, judge
    from icecli.learning.sentences import is_document, own_sentences

    return not is_document(text) and any(judge(sentence) in (RULE, DOUBTFUL) for sentence in own_sentences(text))
