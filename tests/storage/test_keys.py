"""The host key, its signatures, and rotation."""

import base64
import subprocess

import pytest

from sqai_defs import Project, SqaiError, verify_bundle
from sqai_defs.storage import durable
from sqai_defs.storage.keys import HostKey, new_key_pem, signer_of
from tests.support.outside import program
from tests.support.projects import command_json, declare, failing, file_slot, published, write, write_rows

CID = "sha256:" + "ab" * 32


@pytest.fixture
def project(tmp_path):
    write_rows(tmp_path, "east", (1, 1))
    project = declare(tmp_path, {"east": file_slot("east")})
    project.capture("orders")
    return project


def test_the_key_is_made_once_and_only_its_owner_can_read_it(tmp_path):
    path = tmp_path / "host.key"
    assert HostKey.at(path).public == HostKey.at(path).public
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o600, [path])


def test_openssl_makes_the_same_signature(tmp_path):
    key, message = HostKey.at(tmp_path / "host.key"), write(tmp_path / "message", CID)
    argv = [program("openssl"), "pkeyutl", "-sign", "-rawin", "-inkey", tmp_path / "host.key", "-in", message]
    signature = base64.urlsafe_b64encode(subprocess.run(argv, capture_output=True, check=True).stdout)
    assert key.sign(CID) == f"{key.public}:{signature.decode().rstrip('=')}"


def test_a_signature_holds_for_its_cid_in_its_one_spelling():
    key = HostKey(new_key_pem(), "a test")
    signature = key.sign(CID)
    assert signer_of(signature, CID) == key.public
    assert signer_of(signature, CID.replace("ab", "ba")) is None
    changed = [signature[:at] + chr(ord(char) ^ 1) + signature[at + 1 :] for at, char in enumerate(signature)]
    assert {signer_of(each, CID) for each in (*changed, None, "", "::", signature + "=", signature + "é")} == {None}


def test_a_damaged_key_is_refused_and_not_replaced(tmp_path):
    with pytest.raises(SqaiError, match="Ed25519 private key"):
        HostKey.at(path := write(tmp_path / "host.key", "cut"))
    assert path.read_text() == "cut"


def test_an_execution_goes_on_across_a_rotation(project, tmp_path):
    write(tmp_path / "contracts/trusted_keys.txt", "# a last line with no line end")
    old = project.key.public
    rotated = command_json(tmp_path, "keys", "--rotate")
    assert (rotated["retired"], rotated["trusted"]) == (old, [old])
    assert (tmp_path / ".sqai/host.key").stat().st_mode & 0o777 == 0o600
    after = Project(tmp_path)
    after.recapture("orders", slots=["east"])
    after.integrate("orders")
    assert published(project) == [("east", 1, "1.00")], "a process that has the old key reads on"
    both = sorted([old, rotated["public_key"]])
    assert (after.verify().ok, after.verify().signers) == (True, both)
    after.export("orders", out=tmp_path / "out")
    assert verify_bundle(tmp_path / "out", both).ok
    assert verify_bundle(tmp_path / "out", [rotated["public_key"]]).issuer_trust == "failed"


def test_a_key_that_is_struck_off_is_no_longer_believed(project, tmp_path):
    project.rotate_key()
    (tmp_path / "contracts/trusted_keys.txt").unlink()
    assert project.verify().issuer_trust == "failed"
    assert failing(project.integrate, "orders").error.code == "untrusted_issuer"


@pytest.mark.parametrize("failing_on", ["trusted_keys.txt", "host.key"])
def test_a_rotation_that_fails_half_way_strands_nothing(project, tmp_path, monkeypatch, failing_on):
    def replace(draft, target, really=durable.replace):
        if target.name == failing_on:
            raise OSError("the disk is full")
        really(draft, target)

    monkeypatch.setattr(durable, "replace", replace)
    with pytest.raises(SqaiError, match="disk is full"):
        project.rotate_key()
    assert Project(tmp_path).verify().ok
    assert not list(tmp_path.rglob("*.draft"))


def test_a_key_from_the_environment_is_not_ours_to_rotate(project, monkeypatch):
    monkeypatch.setenv("SQAI_SIGNING_KEY", new_key_pem().decode())
    with pytest.raises(SqaiError, match="comes from SQAI_SIGNING_KEY"):
        Project(project.directory).rotate_key()


def test_a_private_key_given_for_a_public_one_is_refused_and_not_shown(project, tmp_path):
    path = tmp_path / ".sqai/host.key"
    for given in (path, path.read_text()):
        with pytest.raises(SqaiError, match="public key") as caught:
            project.verify(keys=[given])
        assert path.read_text().splitlines()[1] not in caught.value.message
