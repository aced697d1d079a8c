"""The actions that work everywhere."""
