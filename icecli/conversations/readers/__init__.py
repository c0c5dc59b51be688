"""One module a format. A reader is listed in `sources.py`, and has `NAME`, `recognises` and `read`.

    Stored as   `recognises` is given       `read` is given
    JSON        each of the first objects   `Records`
    text        the start of the text       its lines
    SQLite      the names of the tables     `AgentDatabase`

`read` yields a `Transcript` for each conversation. A reader of exports also has `is_conversation(record)`, by which
conversations are found inside any wrapper.

Only what a person typed has the role `USER`. A turn's id comes from its role and `key`, or with no key from its text,
so a change to those repeats turns that were imported before. To clean a text and keep its id, see `tidy.py`.
"""
