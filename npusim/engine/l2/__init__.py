"""What L2 holds. `model` is the interface that the rest of npusim uses, and `fast` implements it."""
