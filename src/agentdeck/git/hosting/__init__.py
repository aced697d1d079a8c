"""Remotes, and the forges behind them."""
