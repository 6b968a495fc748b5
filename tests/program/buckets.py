"""A folder in the tests' bucket, as another client than tally sees it."""

import secrets
from pathlib import Path

from pyarrow import fs

from tools.local_s3 import BUCKET, KEY_ID, SECRET


class Folder:
    def __init__(self, store):
        self.store, self.key = store, f"{BUCKET}/{secrets.token_hex(4)}"
        self.files = fs.S3FileSystem(
            access_key=KEY_ID,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=store.endpoint,
            scheme="http",
        )

    def __truediv__(self, name):
        return f"s3://{self.key}/{name}"

    def read(self, name):
        with self.files.open_input_stream(f"{self.key}/{name}", compression=None) as file:
            return file.read()

    def write(self, name, data):
        with self.files.open_output_stream(f"{self.key}/{name}", compression=None) as file:
            file.write(data)

    def upload(self, path):
        """Of a file or a folder. Returns its URL."""
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            self.write(file.relative_to(path.parent), file.read_bytes())
        return self / path.name

    def contents(self, name):
        """By path within `name`."""
        listed = self.files.get_file_info(fs.FileSelector(f"{self.key}/{name}", recursive=True))
        paths = [each.path.removeprefix(f"{self.key}/{name}/") for each in listed if each.is_file]
        return {path: self.read(f"{name}/{path}") for path in paths}
