import pytest

from npusim.ir.builder import Builder
from npusim.ir.verifier import verify


@pytest.fixture(autouse=True, scope="session")
def verify_every_program():
    finish = Builder.finish

    def verified(builder):
        program = finish(builder)
        verify(program)
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "finish", verified)
        yield
