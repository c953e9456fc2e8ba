"""Folders of models that many tests read."""

import pytest
from decoder_support import add_tokenizer, saved


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A folder with no tokenizer."""
    return saved(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A folder with a tokenizer and a chat template."""
    return add_tokenizer(saved(tmp_path_factory.mktemp("chat")))
