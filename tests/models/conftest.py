import os
import re

import pytest

from handspan.models import exchange


@pytest.fixture(autouse=True)
def no_accounts_and_short_waits(monkeypatch, tmp_path):
    """Keep the developer's own keys and addresses out, so that no test can reach a real provider."""
    for name in os.environ:
        if re.search(r"^(AWS|OPENAI|ANTHROPIC|AZURE|GEMINI|GOOGLE|OLLAMA|VLLM)_|_API_KEY$", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setattr(exchange, "FIRST_WAIT", 0.001)
