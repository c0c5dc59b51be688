"""An open vault and no more: its index, its ledger of turns and its encoder, and their recovery."""
