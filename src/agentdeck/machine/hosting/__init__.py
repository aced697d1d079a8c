"""The side that runs agents for another machine: it keeps copies of repositories, and hands work back."""
