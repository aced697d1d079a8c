"""Works out what state an agent is in, and tells the user."""
