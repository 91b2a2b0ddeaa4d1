"""The compiler behind `batch`, `jit` and the proofs. `docs/architecture.md` walks through it."""
