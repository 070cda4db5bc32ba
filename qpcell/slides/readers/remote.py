"""Zarr stores behind HTTP and S3, through fsspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from zarr.core.sync import sync
from zarr.storage import FsspecStore

from qpcell.errors import InputError
from qpcell.extras import needs_extra


@contextmanager
def open_store(url: str) -> Iterator[FsspecStore]:
    parts = urlsplit(url)
    options: dict[str, Any] = {"asynchronous": True, "skip_instance_cache": True}
    if parts.scheme in ("http", "https"):
        with needs_extra("remote", "A slide at a URL"):
            from fsspec.implementations.http import HTTPFileSystem

        # A query, such as a signature, goes after the path of every chunk.
        query = parse_qsl(parts.query, keep_blank_values=True)
        files = HTTPFileSystem(params=query, client_kwargs={"trust_env": True}, **options)
        root = parts._replace(query="", fragment="").geturl()
    elif parts.scheme == "s3":
        with needs_extra("remote", "A slide in S3"):
            import botocore.session
            import s3fs

        files = s3fs.S3FileSystem(anon=botocore.session.Session().get_credentials() is None, **options)
        root = parts.netloc.rpartition("@")[2] + parts.path
    else:
        raise InputError("only http, https and s3 addresses can be read")
    session = sync(files.set_session())
    try:
        # Only "not found" may mean an empty chunk: any other failure must not read as blank tissue.
        yield FsspecStore(files, read_only=True, path=root.rstrip("/"), allowed_exceptions=(FileNotFoundError,))
    finally:
        sync(session.close())
