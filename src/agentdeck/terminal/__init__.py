"""Terminal emulation."""
