"""The engine as tools for agents."""
