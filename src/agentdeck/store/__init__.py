"""What is kept on disk about each agent."""
