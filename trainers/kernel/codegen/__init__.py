"""The kernel's source. Its functions run once, to emit LLVM IR: they compute with `Value`s, as a traced program does.

Python's `for` and `if` therefore unroll and specialize the code. Run-time control flow comes from `control_flow`.
"""
