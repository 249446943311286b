import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Write a Julia script into the working folder."""
    monkeypatch.chdir(tmp_path)

    def write(text, name="net.jl"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write
