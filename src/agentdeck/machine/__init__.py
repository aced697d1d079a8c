"""Use cases that the commands and the dashboard share."""
