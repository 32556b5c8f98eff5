"""A real S3 server on loopback, which can be made slow and unreliable, and counts what it sends."""

import logging
import random
import threading
import time
import uuid

from pyarrow import fs


class S3:
    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._lock = create_backend_app("s3"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"127.0.0.1:{self._server.port}"
        self.filesystem = fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            scheme="http",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        self.reset()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self, delay=0.0, failures=0.0):
        """`failures` is the share of downloads that get an error, or half their bytes."""
        self.delay, self.failures, self._random = delay, failures, random.Random(1)
        self.sent = self.downloads = self.failed = self.most_at_once = self._at_once = 0

    def new_bucket(self):
        self.filesystem.create_dir(bucket := f"bucket-{uuid.uuid4().hex[:8]}")
        return bucket

    def upload(self, folder):
        """Returns a new bucket with the folder's files."""
        bucket = self.new_bucket()
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            with self.filesystem.open_output_stream(f"{bucket}/{path.relative_to(folder)}", compression=None) as file:
                file.write(path.read_bytes())
        self.reset()
        return bucket

    def uri(self, path):
        return f"s3://test:test@{path}?region=us-east-1&scheme=http&endpoint_override={self.endpoint}"

    def close(self):
        self._server.shutdown()

    def _serve(self, request, respond):
        is_download = request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]
        with self._lock:
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            fault = (
                self._random.choice(["busy", "cut"]) if is_download and self._random.random() < self.failures else ""
            )
            self.failed += bool(fault)
        time.sleep(self.delay)
        with self._lock:  # moto's objects share a file position
            self._at_once -= 1
            if fault == "busy":
                respond("503 Slow Down", [("Content-Length", "0")])
                return []
            body = b"".join(self._app(request, respond))
            self.sent += len(body) * is_download
            self.downloads += is_download
        return [body[: len(body) // 2] if fault else body]
