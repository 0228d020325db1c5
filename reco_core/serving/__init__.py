"""From trained weights to lists with raw ids."""
