"""What every model shares: its base class, its weights and the registry."""
