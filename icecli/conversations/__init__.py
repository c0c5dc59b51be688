"""Conversations: one reader a format, import, and the recording of turns and tool calls."""
