import pytest

from custos import DecisionPipeline


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def pipe(home):
    pipeline = DecisionPipeline()
    yield pipeline
    pipeline.close()
