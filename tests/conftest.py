import os
import tempfile

import jax
import pytest

from metalearn_jax import InputError, data
from metalearn_jax.data.wordnet import synset_of

# The tests spend their time compiling small programs, so they ask LLVM for little optimisation.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=1"
# A shell's timeout may be any length, and httpcore2 2.19 overflows on one above 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_num_cpu_devices", 1)  # Or the first command would choose.


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("METALEARN_CACHE", folder)
        # Many tests compile the same programs, here and in the processes that they start.
        patch.setenv("JAX_COMPILATION_CACHE_DIR", f"{folder}/compiled")
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
        jax.config.update("jax_compilation_cache_dir", f"{folder}/compiled")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        yield


@pytest.fixture(scope="session")
def glyphs(private_cache):
    return data.load_dataset("glyphs", image_size=16)


@pytest.fixture(scope="session")
def downloaded():
    """Calls a function that needs a download. Only outside CI may a test go without it."""

    def call(function, *arguments):
        try:
            return function(*arguments)
        except InputError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))

    return call


@pytest.fixture(scope="session")
def wordnet(downloaded):
    downloaded(synset_of, "dog")


@pytest.fixture
def unoptimised():
    """For tests that compile much and compute little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
