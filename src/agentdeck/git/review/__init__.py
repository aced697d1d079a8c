"""Works out what landing would change."""
