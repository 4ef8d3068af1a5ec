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


@pytest.fixture(autouse=True, scope="session")
def keep_out_of_the_users_cache(pytestconfig, tmp_path_factory):
    """Workers and later runs share pytest's own cache, unless that is switched off."""
    cache = getattr(pytestconfig, "cache", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUSIM_CACHE", str(cache.mkdir("npusim") if cache else tmp_path_factory.mktemp("cache")))
        yield
