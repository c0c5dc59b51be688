"""One module a format. Each JSON reader has `NAME`, `recognises(record)` and `read(records)`."""
