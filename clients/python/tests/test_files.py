"""Binary files go in and out, streamed, and a failure loses nothing."""

import asyncio
import filecmp
import hashlib
import io
import os
import subprocess
import sys

import pytest
from conftest import shell

import skilld

EVERY_BYTE = bytes(range(256)) * 2000


def test_each_kind_of_source_and_target(conversation, tmp_path):
    assert conversation.list_files() == []
    local = tmp_path / "local"
    local.write_bytes(EVERY_BYTE)
    part_read = io.BytesIO(b"read" + EVERY_BYTE)
    part_read.read(4)
    sources = {"in/bytes": EVERY_BYTE, "in/naïve path": local, "in/str": str(local), "in/open": part_read}
    for path, source in sources.items():
        conversation.upload(path, source)
    assert shell(conversation, "sha256sum in/*").text.count(hashlib.sha256(EVERY_BYTE).hexdigest()) == 4
    assert {file.path: file.size for file in conversation.list_files("in") if file.size} == dict.fromkeys(
        sources, len(EVERY_BYTE)
    )

    local.write_bytes(b"old")
    local.chmod(0o600)
    conversation.download("in/naïve path", local)
    assert local.read_bytes() == conversation.read("in/open") == EVERY_BYTE
    assert local.stat().st_mode & 0o777 == 0o600
    conversation.upload("empty", b"")
    assert conversation.read("/workspace/empty") == b""


def test_a_listing_passes_one_page(conversation):
    shell(conversation, "touch $(seq 1100)")
    assert len(conversation.list_files()) == 1100


class Failing(io.BytesIO):
    def read(self, size):
        if self.tell():
            raise OSError("the disk broke")
        return super().read(size)


class Shrinking(io.BytesIO):
    def read(self, size):
        self.truncate(10)
        return super().read(size)


@pytest.mark.parametrize("path, source, kind, word", [
    ("kept", Failing(EVERY_BYTE), OSError, "the disk broke"),
    ("kept", Shrinking(EVERY_BYTE), skilld.InvalidArgumentError, "shrank"),
    ("kept", io.StringIO("text"), skilld.InvalidArgumentError, "binary"),
    ("kept", "absent.bin", FileNotFoundError, "absent.bin"),
    ("../kept", EVERY_BYTE, skilld.InvalidArgumentError, "kept"),
], ids=["failing", "shrinking", "text", "absent", "outside"])
def test_a_failed_upload_changes_nothing(conversation, path, source, kind, word):
    conversation.upload("kept", b"before")
    with pytest.raises(kind, match=word):
        conversation.upload(path, source)
    assert conversation.read("kept") == b"before"


def test_a_failed_download_changes_nothing(conversation, tmp_path):
    shell(conversation, "mkdir folder; echo a >folder/file; ln -s folder/file link")
    target = tmp_path / "target"
    target.write_bytes(b"before")
    for path, reason in {"absent": "FILE_NOT_FOUND", "folder": "INVALID_ARGUMENT", "link": "INVALID_ARGUMENT"}.items():
        with pytest.raises(skilld.SkilldError) as raised:
            conversation.download(path, target)
        assert raised.value.reason == reason
    with pytest.raises(skilld.InvalidArgumentError, match="folder"):
        conversation.download("folder/file", tmp_path)
    assert os.listdir(tmp_path) == ["target"] and target.read_bytes() == b"before"


def test_a_download_that_breaks_off_is_an_error(daemon, client):
    client.upload("broken-off", "big", bytes(100 << 20))
    receiver = skilld.AsyncClient(daemon.address)

    class Closing(io.BytesIO):
        def write(self, data):
            asyncio.run(receiver.close())

    with pytest.raises(skilld.SkilldError):
        asyncio.run(receiver.download("broken-off", "big", Closing()))
    client.remove_workspace("broken-off")


# In a process of its own, since the peak of memory is the whole process's.
ROUND_TRIP = """
import asyncio, re, sys, skilld

def peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1000

async def main():
    async with skilld.AsyncConversation(skilld.AsyncClient(sys.argv[1])) as conversation:
        before = peak_mb()
        await conversation.upload("big", "sent")
        await conversation.download("big", "received-async")
        conversation = skilld.Conversation(skilld.Client(sys.argv[1]), state=conversation.state)
        conversation.upload("again", "sent")
        conversation.download("again", "received-blocking")
        print(peak_mb() - before)

asyncio.run(main())
"""


def test_200_mb_go_both_ways_in_flat_memory(daemon, tmp_path):
    with open(tmp_path / "sent", "wb") as sent:
        for _ in range(200):
            sent.write(os.urandom(1_000_000))
    grown_mb = int(subprocess.check_output([sys.executable, "-c", ROUND_TRIP, daemon.address], cwd=tmp_path))
    print(f"the peak of memory grew by {grown_mb} MB")
    assert grown_mb < 50
    for name in ("received-async", "received-blocking"):
        assert filecmp.cmp(tmp_path / "sent", tmp_path / name, shallow=False)
    for file in tmp_path.iterdir():
        file.unlink()
