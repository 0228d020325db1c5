"""Commands that measure speed, memory and accuracy. They are not installed."""
