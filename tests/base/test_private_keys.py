"""The ids of turns depend on exactly which span of a private key version 0.1 blanked."""

import random
import re

from icecli.base import stored_hashes

RELEASED = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----"
    r"(?:[\s\S]{20,12000}?-----END [A-Z ]{0,40}-----|(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+)"
)
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
PIECES = [BEGIN, BEGIN.lstrip("-"), END, END.lstrip("-"), "\n", "\\n", "aB3d" * 5, "x", "." * 19, "." * 12000]


def test_private_keys_have_the_spans_that_the_released_pattern_gave():
    pick = random.Random(1).choices
    for text in ("".join(pick(PIECES, k=7)) for _ in range(2000)):
        assert list(stored_hashes.token_spans(text, text)) == [match.span() for match in RELEASED.finditer(text)]
