"""An open vault, and the work of keeping its index in step with the files."""
