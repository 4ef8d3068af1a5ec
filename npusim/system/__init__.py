"""Cards, the links between them, and collectives."""
