"""The process that owns one agent."""
