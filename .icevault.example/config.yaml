format: 1

# Tokens in a context, unless --budget says otherwise.
# budget: 4000

# How long `--embed auto` spends on vectors in one run.
# embed_seconds: 30
