"""What `ice sync` needs of git: the remote, and merging."""
