"""The spelling of names."""

import re


def snake_case(name: str) -> str:
    """Follow CANN's rule for the name of an operator's kernel, by which AvgPool3D is avg_pool3_d."""
    return re.sub("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
