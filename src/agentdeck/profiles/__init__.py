"""What agentdeck knows about each agent CLI."""
