from herbx_cloud.console import accounts
from tests.support import needs
from tests.support.cloud import PASSPHRASE, new_cloud
from tests.support.console import PASSWORD


def test_accounts_and_a_scripts_token(reader, herbx_home):
    needs.program("curl")
    store = new_cloud(herbx_home).store
    reader.environment |= {"HERBX_APPROVAL_PASSPHRASE": PASSPHRASE, "HERBX_PASSWORD": PASSWORD}
    reader.environment |= {"no_proxy": "127.0.0.1", "COLUMNS": 200}
    with reader:
        ready = reader.start("cloud up").stdout.readline()
        reader.fill("http://127.0.0.1:8080", ready.split()[-1])
        assert "mina   expert" in reader.run("account list")
        reader.fill("SECRET", reader.run("account token").strip())
        assert '"lot","supplier"' in reader.run("curl")
        reader.fill("TOKEN_ID", reader.run("account tokens").splitlines()[1].split()[0])
    assert accounts.list_tokens(store) == []
    mina = accounts.list_accounts(store)[1]
    assert (mina.role, mina.disabled_at is not None) == ("operator", True)
