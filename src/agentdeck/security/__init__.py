"""The boundary between agents and the machine."""
