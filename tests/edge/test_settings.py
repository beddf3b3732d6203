import pytest

from herbx_base.errors import RefusedError
from herbx_edge.home import AgentHome
from herbx_edge.settings import AgentSettings

SAMPLE = 'threads = 2\n[api]\nport = 9000\n[folder]\nclaim = "산조인"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "agent.toml").write_bytes(text.encode(encoding))
        return AgentSettings.read(tmp_path / "agent.toml")

    return read


def test_with_no_file_the_api_is_on_loopback(tmp_path):
    assert AgentSettings.read(tmp_path / "agent.toml").api.host == "127.0.0.1"


def test_a_file_saved_on_windows_reads_the_same(read):
    settings = read(SAMPLE.replace("\n", "\r\n"), "utf-8-sig")
    assert settings == read(SAMPLE)
    assert (settings.api.port, settings.folder.claim) == (9000, "산조인")


def test_the_environment_overrides_one_key_and_keeps_its_neighbours(read, monkeypatch):
    monkeypatch.setenv("HERBX_AGENT_THREADS", "3")
    monkeypatch.setenv("HERBX_AGENT_API__HOST", "::1")
    settings = read(SAMPLE)
    assert (settings.threads, settings.api.host, settings.api.port) == (3, "::1", 9000)


@pytest.mark.parametrize("name", ["HERBX_AGENT_API_PORT", "HERBX_AGENT_API__PROT"])
def test_a_misspelt_variable_fails(read, monkeypatch, name):
    monkeypatch.setenv(name, "1")
    with pytest.raises(RefusedError, match=r"API_PORT is not a setting|api\.prot: unknown"):
        read("")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[camra]", "camra: unknown"),
        ("[api]\nport = 70000", "api.port"),
        ("[api]\nport: 1", "line 2"),
        ('backend = "gpu"', "tensorrt"),
        ('[api]\nhost = "0.0.0.0"', "set a credential"),
        ('[api]\nhost = ""', "set a credential"),
        ('[api]\ncredential = "hunter2"', "16 or more"),
    ],
)
def test_a_bad_setting_is_named_and_a_secret_is_not_shown(read, text, cause):
    with pytest.raises(RefusedError, match=cause) as refusal:
        read(text)
    assert "hunter2" not in str(refusal.value)


def test_a_legacy_encoding_is_refused_with_the_remedy(read):
    with pytest.raises(RefusedError, match="save it as UTF-8"):
        read(SAMPLE, "cp949")


@pytest.mark.parametrize("path", [".", "..", "calibration"])
def test_the_agents_own_files_cannot_be_watched(herbx_home, monkeypatch, path):
    monkeypatch.setenv("HERBX_AGENT_FOLDER__PATH", path)
    with pytest.raises(RefusedError, match="holds the agent's own files"):
        AgentSettings.of(AgentHome(herbx_home))
