"""Orders as arrays: vocabularies, periods, splits and the simulator."""
