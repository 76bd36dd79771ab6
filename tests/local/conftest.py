import pytest

from handspan.models.local.weights import ensure_gguf
from handspan.types.errors import ConfigError, ModelError

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small_gguf():
    """The real 135M model: enough for the plumbing, though not for good answers."""
    pytest.importorskip("xllamacpp")
    try:
        return ensure_gguf(SMALL)
    except (ConfigError, ModelError) as error:
        pytest.skip(f"{SMALL} cannot be fetched: {error}")
