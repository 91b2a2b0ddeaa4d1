"""The number types that carry derivatives. They know no particular function."""
