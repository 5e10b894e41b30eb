"""The CPU kernel of the built-in network: it trains one member at a time, while its state stays in the core's cache.

This package's modules run on every call. `codegen` runs once per machine, and its machine code is cached.
"""
