"""A throwaway deck with scripted agents."""
