"""The folders that a user ingests: walking, reading, chunking, indexing and watching them."""
