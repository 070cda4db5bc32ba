import os
import shutil
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr

from qpcell.errors import InputError
from qpcell.slides.opening import open_slide
from tests.slides.builders import describe, noise, read_all, write_zarr

PLANES = noise(2, 150, 600, dtype="uint16")
PIXELS = np.moveaxis(PLANES, 0, -1)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("tczyx", {}),
        ("tzyxc", {"chunks": (1, 1, 50, 50, 2)}),
        ("cxyzt", {"version": "0.5"}),
        ("tczyx", {"version": "0.5", "shards": (1, 3, 2, 128, 128)}),
    ],
)
def test_axis_orders_and_sharding(tmp_path, axes, options):
    stack = noise(2, 3, 2, 70, 130, dtype="uint16")
    stored = stack.transpose(["tczyx".index(axis) for axis in axes])
    path = write_zarr(tmp_path / "a.zarr", stored, axes, labels=["DAPI", "CD3", "CK"], **options)
    assert np.array_equal(read_all(path, t=1, z=1), np.moveaxis(stack[1, :, 1], 0, -1))
    assert np.array_equal(read_all(path, level=1), np.moveaxis(stack[0, :, 0, ::2, ::2], 0, -1))
    assert describe(path)["channel_names"] == ["DAPI", "CD3", "CK"]


def test_a_level_that_shrinks_z_still_gives_the_chosen_plane(tmp_path):
    stack = np.broadcast_to(np.arange(4, dtype=np.int8)[:, None, None], (4, 20, 30))
    path = write_zarr(tmp_path / "a.zarr", stack, "zyx")
    zarr.open_group(path).create_array("s1", data=stack[::2, ::2, ::2], overwrite=True)
    assert np.array_equal(read_all(path, level=1, z=3), np.full((10, 15, 1), 3))


def test_the_pixel_size_is_the_product_of_both_scales(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", PLANES, "cyx", scale=2, unit="millimeter")
    assert describe(path)["pixel_size_um"] is None
    group = zarr.open_group(path)
    scale = {"coordinateTransformations": [{"type": "scale", "scale": [1, 0.0002, 0.0001]}]}
    group.attrs["multiscales"] = [group.attrs["multiscales"][0] | scale]
    assert describe(path)["pixel_size_xy_um"] == [0.2, 0.4]


@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_zips_of_the_contents_or_of_the_folder(tmp_path, inside):
    path = write_zarr(tmp_path / "in" / "a.zarr", PLANES, "cyx", version="0.5")
    archive = shutil.make_archive(tmp_path / "a.zarr", "zip", path if inside == "." else path.parent, inside)
    assert np.array_equal(read_all(archive), PIXELS)


def test_wells_are_series(tmp_path):
    plate = zarr.open_group(tmp_path / "p.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/2"}]}
    for index, well in enumerate(("A/1", "B/2")):
        plate.create_group(well).attrs["well"] = {"images": [{"path": "0"}]}
        write_zarr(tmp_path / "p.zarr" / well / "0", PLANES[index], "yx")
    assert np.array_equal(read_all(tmp_path / "p.zarr", series="B/2/0"), PIXELS[..., 1:])


@pytest.mark.parametrize("stored", [PLANES, PIXELS])
def test_a_bare_array(tmp_path, stored):
    zarr.save_array(tmp_path / "a.zarr", stored)
    assert np.array_equal(read_all(tmp_path / "a.zarr"), PIXELS)


def test_damage(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", PLANES, "cyx")
    (path / "s0" / "1.0.8").write_bytes(b"damaged")
    with pytest.raises(InputError, match="at x 512, y 0"):
        read_all(path)
    shutil.rmtree(path / "s1")
    with pytest.raises(InputError, match="levels is missing"):
        open_slide(path)


class Files(SimpleHTTPRequestHandler):
    """Serves byte ranges and no listings, as both a web server and S3 do."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization", "")))
        path = Path(self.translate_path(self.path))
        status = 403 if path.name in self.server.forbidden else 200 if path.is_file() else 404
        code = "NoSuchKey" if status == 404 else "AccessDenied"
        data = (
            path.read_bytes()
            if status == 200
            else f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        )
        if status == 200 and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            status, data = 206, data[int(first) : int(last) + 1 if last else None] if first else data[-int(last) :]
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *message):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    write_zarr(tmp_path / "bucket" / "a.zarr", PLANES, "cyx", chunks=(1, 128, 128))
    write_zarr(tmp_path / "bucket" / "sharded.zarr", PLANES, "cyx", version="0.5", shards=(1, 128, 256))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path), bind_and_activate=False) as server:
        server.request_queue_size, server.requests, server.forbidden = 64, [], ()
        server.server_bind()
        server.server_activate()
        server.host = f"127.0.0.1:{server.server_port}"
        # Nothing may leave the machine: no proxy, no real credentials, and no look-up at a metadata service.
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "BOTO_")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC":
            monkeypatch.setenv(name, str(tmp_path / "absent"))
        monkeypatch.setenv("NO_PROXY", "*")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.host}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["a.zarr", "sharded.zarr/"])
def test_http(server, name):
    url = f"http://me:secret@{server.host}/bucket/{name}?sig=secret"
    assert np.array_equal(read_all(url), PIXELS)
    assert "secret" not in str(describe(url))
    assert all(path.endswith("?sig=secret") and login.startswith("Basic") for path, login in server.requests)


@pytest.mark.parametrize("signed", [True, False])
def test_s3(server, monkeypatch, signed):
    if not signed:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert np.array_equal(read_all("s3://bucket/sharded.zarr"), PIXELS)
    assert {"dummy" in login for _, login in server.requests} == {signed}


@pytest.mark.parametrize("url", ["http://me:secret@{}/bucket/a.zarr?sig=secret", "s3://bucket/a.zarr"])
@pytest.mark.parametrize(
    ("forbidden", "message"), [("0.1.4", "Cannot read a at x 512"), (".zattrs", "Cannot open a.zarr")]
)
def test_a_refused_request_is_an_error_without_secrets(server, url, forbidden, message):
    server.forbidden = [forbidden]
    with pytest.raises(InputError, match=message) as caught:
        read_all(url.format(server.host))
    assert "secret" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_an_address_with_nothing_there(server):
    with pytest.raises(InputError, match=r"Cannot open b\.svs: no OME-Zarr"):
        open_slide(f"http://{server.host}/b.svs")
