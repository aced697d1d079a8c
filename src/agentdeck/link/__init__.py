"""Talking over sockets and pipes: to a runner, and to a machine that is served from elsewhere."""
