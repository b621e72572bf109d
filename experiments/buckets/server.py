"""SeaweedFS as an S3 server that listens on loopback, and reaches for nothing else."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

BUCKET = "images"

_KEY, _SECRET, _ADDRESS = "loopback", "loopback-secret", "127.0.0.1"
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_START_SECONDS = 180


def is_installed() -> bool:
    return shutil.which("weed") is not None


def environment(port: int) -> dict[str, str]:
    """With these, s3fs looks for no other address and no other keys."""
    return {
        "AWS_ENDPOINT_URL": f"http://{_ADDRESS}:{port}",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": _ADDRESS,
    }


def client(port: int) -> Any:
    import s3fs

    address = environment(port)["AWS_ENDPOINT_URL"]
    return s3fs.S3FileSystem(
        endpoint_url=address, key=_KEY, secret=_SECRET, use_listings_cache=False
    )


class Server:
    """It can be killed, and started again on the same ports and files."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._process: Any = None
        with ExitStack() as at_end:
            free = [at_end.enter_context(socket.create_server((_ADDRESS, 0))) for _ in _PORTS]
            self._ports = dict(zip(_PORTS, (each.getsockname()[1] for each in free), strict=True))
        self.port = self._ports["s3.port"]
        user = {"name": _KEY, "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}]}
        actions = {"actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user | actions]}))

    @property
    def files(self) -> Any:
        return client(self.port)

    def start(self) -> None:
        settings = self._ports | {
            "dir": ".",
            "ip": _ADDRESS,
            "ip.bind": _ADDRESS,
            "master.telemetry": "false",
            "master.electionTimeout": "200ms",
            "master.resumeState": "true",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "filer.localSocket": "filer.socket",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.socket",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in settings.items())]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if time.monotonic() > deadline or self._process.poll() is not None:
                raise RuntimeError((self._folder / "log").read_text()[-2000:])
            time.sleep(0.1)

    def _answers(self) -> bool:
        with suppress(Exception):
            socket.create_connection((_ADDRESS, self.port)).close()
            self.files.makedirs(BUCKET, exist_ok=True)
            self.files.pipe_file(f"{BUCKET}/ready", b"yes")
            return True
        return False

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def serving(folder: Path) -> Iterator[Server]:
    server = Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()
