import json
import ssl
import zipfile
from contextlib import suppress

import pytest
from filelock import FileLock

from sarto.deploy import keys, membership
from sarto.deploy.addresses import choose_proxy, split_address
from sarto.deploy.kit import Kit
from sarto.deploy.renewal import renew
from sarto.deploy.site import find_route
from sarto_core.errors import UserError
from tests.processes import command, sarto_command


@pytest.fixture
def folder(tmp_path):
    return membership.initialise(tmp_path / "fed", "FL.example.org", 443, ["a", "Zürich West"])


def handshake(folder, ca, host):
    """Python's own TLS, in memory, as a judge of the certificates."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder.certificate_file, folder.key_file)
    client = ssl.create_default_context(cadata=ca.decode())
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    near, far = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for side in (near, far):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    near.do_handshake()


def test_the_certificate_is_for_the_host_and_loopback_only(folder):
    ca = Kit.load(folder.kit("a")).ca
    for host in ("fl.example.org", "127.0.0.1"):
        handshake(folder, ca, host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(folder, ca, "other.example.org")


def test_every_secret_is_in_one_file_that_only_its_owner_reads(folder):
    files = [file for file in folder.path.rglob("*") if file.is_file()]
    secrets = {file: n for file in files if (n := file.read_bytes().count(b"PRIVATE KEY") // 2)}
    expected = folder.key_file, folder.ca_key_file, folder.kit("a"), folder.kit("Zürich West")
    assert secrets == dict.fromkeys(expected, 1)
    assert {file.stat().st_mode & 0o777 for file in secrets} == {0o600}
    for name, registered in folder.registry().clients.items():
        kit = Kit.load(folder.kit(name))
        assert (kit.name, kit.address) == (name, "fl.example.org:443")
        assert keys.public_text(kit.key.public_key()) == registered
    assert len(set(folder.registry().clients.values())) == 2


def test_a_renewed_server_is_trusted_by_the_old_kits_under_both_of_its_names(folder):
    old, before, certificate = (
        Kit.load(folder.kit("a")),
        folder.registry(),
        folder.certificate_file.read_bytes(),
    )
    assert "need do nothing" in command("deploy", "renew", folder.path)
    assert folder.certificate_file.read_bytes() != certificate
    said = command("deploy", "renew", folder.path, "--host", "New.example.org", "--port", 8443)
    assert "--server new.example.org:8443" in said
    for host in (old.host, "new.example.org"):
        handshake(folder, old.ca, host)
    new = Kit.load(folder.kit("a"))
    assert (new.host, new.address, new.ca) == ("new.example.org", "new.example.org:8443", old.ca)
    assert keys.public_text(new.key.public_key()) == before.clients["a"]
    assert folder.registry().clients == before.clients
    assert "8443:8443" in folder.compose_file.read_text()


@pytest.mark.parametrize("flags", [(), ("--new-ca",)], ids=["its key is gone", "on request"])
def test_with_a_new_ca_the_sites_take_new_kits_and_keep_their_keys(folder, tmp_path, flags):
    first = folder.kit("a").rename(tmp_path / "first.zip")
    if not flags:
        folder.ca_key_file.unlink()
    assert "send each site its kit again" in command("deploy", "renew", folder.path, *flags)
    new = Kit.load(folder.kit("a"))
    handshake(folder, new.ca, new.host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(folder, Kit.load(first).ca, new.host)
    route = find_route(new, first, None, None, insecure=False)
    assert keys.public_text(route.key.public_key()) == folder.registry().clients["a"]


@pytest.mark.slow
def test_a_renewal_that_is_refused_changes_nothing(folder):
    def files():
        return {file: file.read_bytes() for file in folder.path.rglob("[!.]*") if file.is_file()}

    before = files()
    with pytest.raises(UserError, match="no scheme"):
        renew(folder, "https://new.example.org", None, new_ca=False)
    with FileLock(folder.lock_file), pytest.raises(UserError, match="Stop it, renew"):
        renew(folder, "new.example.org", None, new_ca=False)
    assert files() == before


def test_a_site_may_keep_its_own_key_and_a_revoked_key_never_returns(folder, tmp_path):
    public = keys.write_key_pair(tmp_path / "own")
    assert (tmp_path / "own").stat().st_mode & 0o777 == 0o600
    with pytest.raises(UserError, match="stays at its site"):
        membership.add(folder, ["c"], tmp_path / "own")
    public.write_bytes(b"\xef\xbb\xbf" + public.read_bytes().strip() + b" it@site\r\n")
    membership.add(folder, ["c"], public)
    assert Kit.load(folder.kit("c")).key is None

    membership.revoke(folder, ["c"])
    assert not folder.kit("c").exists()
    with pytest.raises(UserError, match="is or was the key of c"):
        membership.add(folder, ["d"], public)
    membership.add(folder, ["c"])
    assert list(folder.registry().clients) == ["a", "Zürich West", "c"]
    assert "client-c" in folder.compose_file.read_text()


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "-flag", "a\x1b[2J", "x" * 101, "A"])
def test_a_name_that_cannot_name_a_kit_changes_nothing(folder, name):
    before = folder.registry()
    with pytest.raises(UserError, match=r"cannot be a client's name|already a client"):
        membership.add(folder, ["fine", name])
    assert folder.registry() == before
    assert not folder.kit("fine").exists()


@pytest.mark.parametrize("host", ["https://a.org", "a.org:9092", "0.0.0.0", "", "a b", "bücher.de"])
def test_a_host_that_clients_cannot_dial_is_refused(tmp_path, host):
    with pytest.raises(UserError, match="--host"):
        membership.initialise(tmp_path / "fed", host, 9092, ["a"])
    assert not (tmp_path / "fed").exists()


def test_a_federation_is_never_overwritten(folder):
    before = folder.registry()
    with pytest.raises(UserError, match="never overwritten"):
        membership.initialise(folder.path, "fl.example.org", 443, ["b"])
    membership.initialise(folder.path, "fl.example.org", 443, ["b"], exist_ok=True)
    assert folder.registry() == before


def test_an_unpacked_kit_works_and_a_damaged_one_is_named(folder, tmp_path):
    with zipfile.ZipFile(folder.kit("a")) as archive:
        archive.extractall(tmp_path / "a")
    assert Kit.load(tmp_path / "a").name == "a"
    (tmp_path / "cut.zip").write_bytes(folder.kit("a").read_bytes()[:500])
    with pytest.raises(UserError, match="not a kit, or is damaged"):
        Kit.load(tmp_path / "cut.zip")


def test_addresses_and_proxies(monkeypatch):
    assert split_address("[::1]:443", "--server", 1) == ("::1", 443)
    assert split_address("server", "--server", 9092) == ("server", 9092)
    for wrong in ("https://a:1", "a:99999", "a:b", ""):
        with pytest.raises(UserError, match="--server"):
            split_address(wrong, "--server", 1)
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".inside.test")
    assert choose_proxy(None, "fl.example.org") == "http://proxy.test:3128"
    assert choose_proxy(None, "fl.inside.test") is None
    assert choose_proxy("http://u:p@other.test", "fl.inside.test") == "http://u:p@other.test:80"
    with pytest.raises(UserError, match="--proxy"):
        choose_proxy("socks5://proxy.test:1080", "fl.example.org")


@pytest.mark.slow
def test_without_a_server_status_and_run_say_so(folder, tmp_path):
    status = sarto_command("deploy", "status", folder.path, "--json", "--check")
    assert status.returncode == 1
    assert json.loads(status.stdout)["clients"] == {"Zürich West": "offline", "a": "offline"}
    run = sarto_command("run", "engine=deployment", f"engine.dir={folder.path}", cwd=tmp_path)
    assert run.returncode == 2
    assert "fl.example.org:443. Start it on this machine: sarto serve" in run.stderr
    assert not (tmp_path / "runs").exists()
