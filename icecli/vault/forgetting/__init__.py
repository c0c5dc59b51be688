"""Finding forgotten text, and taking it out of files and history."""
