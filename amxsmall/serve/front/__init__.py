"""The process that speaks HTTP. It loads no model, and parses no body."""
