"""The Matmul API, for kernels in Python and in C++.

`settings` keeps what the setters are given, `tiles` and `batches` are the calls that compute, `messages` takes those
from a vector core to its cube core, and there `cube` multiplies and `store` writes out.
"""
