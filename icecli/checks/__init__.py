"""Enforces rules: reads what a tool call would do, and judges that by the rules' checks."""
