"""The primitives and their derivatives, each stated once for every mode and domain."""
