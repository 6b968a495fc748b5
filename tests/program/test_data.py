"""Arrays, archives, images and URLs, as the programs that people use write them."""

import functools
import hashlib
import http.server
import io
import itertools
import ssl
import struct
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load, save_file

pytestmark = pytest.mark.usefixtures("cache")


def digest(tally, out, train, *flags):
    return tally.train(out, "--set", "data.eval=", "--set", f"data.train={train}", *flags)["digest"]


def arrays(tally):
    return (np.load(tally.folder / f"{name}.npy") for name in "xy")


def test_every_form_of_the_same_arrays_gives_the_same_bytes(tally):
    x, y = arrays(tally)
    scaled = x.astype("f4") / np.float32(255)
    forms = {
        "fortran": (np.asfortranarray(x), y.astype(">u2")),
        "last": (x.transpose(0, 2, 3, 1), y[:, None].astype("f2")),
        "flat": (x.reshape(203, -1), y.astype(np.longdouble)),
        "floats": (np.asfortranarray(scaled.transpose(0, 2, 3, 1).astype(">f8")), y.astype("i1")),
    }
    want = digest(tally, "plain", "{inputs: x.npy, targets: y.npy}")
    for name, (inputs, targets) in forms.items():
        tally.save(a=inputs, b=targets)
        assert digest(tally, name, "{inputs: a.npy, targets: b.npy}") == want, name
    for save in (np.savez, np.savez_compressed):
        save(tally.folder / "d.npz", y_train=y, x_train=np.asfortranarray(x))
        assert (
            digest(tally, save.__name__, "{npz: d.npz, inputs: x_train, targets: y_train}") == want
        )

    assert tally.predict("plain", "d.npz", "--array", "x_train") == tally.predict("plain", "x.npy")
    assert "--array" in tally.run("predict", "plain", "d.npz", code=2)
    wrong = "data.train={npz: d.npz, inputs: xtrain, targets: y_train}"
    assert "did you mean 'x_train'" in tally.run("check", "job.yaml", "--set", wrong, code=2)


def test_predictions_have_the_accuracy_of_the_evaluation(tally):
    accuracy = tally.train("run")["eval"]["accuracy"]
    classes = [int(row["prediction"]) for row in tally.predict("run", "eval_x.npy")]
    assert np.mean(classes == np.load(tally.folder / "eval_y.npy")) == accuracy


def test_balanced_and_mixed_examples_give_the_same_bytes_on_any_cluster_and_after_a_stop(tally):
    flags = ["--set", "data.balance=classes", "--set", "data.drop_last=true"]
    mixed = [*flags, "--set", "data.augment=[random_flip, mixup: {alpha: 0.2}, cutmix]"]
    assert "15 steps" in tally.run("check", "job.yaml", *mixed)
    result = tally.train("one", *mixed)
    assert (result["steps"], result["examples"], result["eval"]["examples"]) == (15, 600, 1001)
    tally.train("many", *mixed, "--set", "epochs=", "--set", "steps=7")
    tally.train("many", *mixed, "--servers", 2, "--workers", 3)
    assert tally.model("many") == tally.model("one")
    tally.run("verify", "many")
    assert tally.train("unmixed", *flags)["digest"] != result["digest"]
    classes = [int(row["prediction"]) for row in tally.predict("one", "eval_x.npy")]
    assert np.mean(classes == np.load(tally.folder / "eval_y.npy")) == result["eval"]["accuracy"]

    variants = [{"name": "plain"}, {"name": "binary", "set": {"loss": "binary_cross_entropy"}}]
    tally.write_job(sweep={"variants": variants[::-1]})
    tally.train("sweep", *mixed)
    assert tally.model("sweep/variants/plain") == tally.model("one")
    variants[1]["set"] = {"model.layers": ["flatten", {"linear": {"features": 5}}]}
    tally.write_job(sweep={"variants": variants})
    assert "number of outputs" in tally.run("check", "job.yaml", *mixed, code=2)


def write_job_of_unit_vectors(tally, labels, data, **changes):
    """Example i moves column i of the weights, and no other."""
    tally.write_job(
        model={"input": [len(labels)], "layers": [{"linear": {"features": 3, "bias": False}}]},
        data={"train": {"inputs": "x.npy", "targets": "y.npy"}} | data,
        optimizer={"kind": "sgd", "lr": 1},
        epochs=None,
        **changes,
    )
    tally.save(x=np.eye(len(labels), dtype="f4"), y=np.array(labels))


def weights_after(tally, steps):
    tally.train("run", "--set", f"steps={steps}")
    return load(tally.model("run"))["0.weight"]


def test_drop_last_leaves_out_other_examples_in_each_epoch(tally):
    write_job_of_unit_vectors(tally, [0] * 11, {"drop_last": True}, batch={"global": 4})
    weights = [weights_after(tally, 2 * epochs) for epochs in range(4)]
    left_out = [tuple(np.flatnonzero((a == b).all(0))) for a, b in itertools.pairwise(weights)]
    assert [len(each) for each in left_out] == [3, 3, 3]
    assert len(set(left_out)) == 3


def test_the_loss_of_a_mixed_example_is_pytorchs_on_probabilities(tally):
    import torch  # It takes seconds, and the other tests here do without.

    data = {"augment": [{"mixup": {"alpha": 3}}], "shuffle": False}
    loss = {"label_smoothing": 0.1, "class_weights": [0.5, 1, 4]}
    write_job_of_unit_vectors(tally, [0, 2], data, batch={"global": 1}, **loss)
    start, end = (torch.tensor(weights_after(tally, steps)) for steps in (0, 1))
    moved = (end - start).abs().sum(0)
    shares = moved / moved.sum()
    assert 0.05 < shares[0] < 0.95

    theirs = torch.nn.functional.cross_entropy(
        (start.requires_grad_() @ shares)[None],
        torch.tensor([[shares[0], 0, shares[1]]]),
        torch.tensor(loss["class_weights"]),
        label_smoothing=0.1,
    )
    theirs.backward()
    torch.testing.assert_close(end, start - start.grad)
    assert tally.result("run")["train_loss"] == pytest.approx(theirs.item(), rel=1e-5)


def test_a_table_can_be_balanced_and_mixed_and_mistakes_are_named(tally):
    rows = "".join(f"{i},{'ab'[i % 2]},{'rare' if i < 4 else 'usual'}\n" for i in range(32))
    (tally.folder / "t.csv").write_text("size,kind,label\n" + rows)
    tally.write_job(
        model={"layers": [{"linear": {"features": 1}}]},
        loss="binary_cross_entropy",
        data={"train": {"table": "t.csv", "target": "label"}, "balance": "classes"},
    )
    assert tally.train("run", "--set", "data.augment=mixup")["examples"] == 96
    assert len(tally.predict("run", "t.csv")) == 32
    for assignment, cause in {
        "data.augment=cutmix": "is for images",
        "data.augment=[mixup, mixup]": "listed twice",
        "data.augment={mixup: {alpha: 0}}": "alpha: must be from",
        "data.shuffle=false": "remove 'shuffle: false'",
        "loss=mse": "needs classes",
        "data.drop_last=true": "all 32 examples",
    }.items():
        assert cause in tally.run("check", "job.yaml", "--set", assignment, code=2)
    tally.write_job()
    late = "data.augment=[cutmix, random_flip]"
    assert "come last" in tally.run("check", "job.yaml", "--set", late, code=2)


def write_linear_job(tally, shape, outputs, data, **model):
    layers = ["flatten", {"linear": {"features": outputs}}]
    tally.write_job(model={"input": shape, "layers": layers} | model, data=data, epochs=1)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_batches_and_their_archive_give_the_bytes_of_arrays(tally, classes):
    random = np.random.default_rng(1)
    x, y = (
        random.integers(0, 256, (30, 3072), np.uint8),
        random.integers(0, classes, (30, 1), np.uint8),
    )
    records = np.hstack([y, x] if classes == 10 else [y // 5, y, x])
    names = "batches.meta.txt" if classes == 10 else "fine_label_names.txt"
    files = {
        "data_batch_2.bin": records[12:].tobytes(),
        "test_batch.bin": records[:7].tobytes(),
        "data_batch_1.bin": records[:12].tobytes(),
        names: "".join(f"kind{i}\n" for i in range(classes)).encode() + b"\n",
    }
    with tarfile.open(tally.folder / "all.tar.gz", "w:gz") as archive:
        for name, contents in files.items():
            (tally.folder / name).write_bytes(contents)
            archive.add(tally.folder / name, f"batches/{name}")
    key = f"cifar{classes}"
    write_linear_job(
        tally, [3, 32, 32], classes, {"train": {key: "all.tar.gz"}, "eval": {key: "all.tar.gz"}}
    )
    tally.save(x=x, y=y)
    result = tally.train("archive")
    assert (result["examples"], result["eval"]["examples"]) == (30, 7)
    assert (
        digest(tally, "batches", f"{{{key}: [data_batch_1.bin, data_batch_2.bin]}}")
        == result["digest"]
    )
    assert digest(tally, "arrays", "{inputs: x.npy, targets: y.npy}") == result["digest"]
    assert tally.predict("archive", "x.npy")[0]["prediction"].startswith("kind")
    assert "not a whole batch" in tally.run(
        "check", "job.yaml", "--set", f"data.train.{key}=x.npy", code=2
    )


def write_other_formats(folder, rgba):
    rgb = rgba.convert("RGB")
    modes = {
        "bmp": ["1", "L", "P", "RGB", "RGBA"],
        "tiff": ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"],
        "webp": ["RGB", "RGBA"],
        "ppm": ["1", "L", "RGB"],
    }
    for kind, each in modes.items():
        for mode in each:
            (rgba if "A" in mode else rgb).convert(mode).save(folder / f"{mode}.{kind}")
    for compression in ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"]:
        rgb.save(folder / f"{compression}.tif", compression=compression)
    rgb.convert("1").save(folder / "fax.tif", compression="group4")
    for kind in ["tif", "webp"]:
        rgb.save(folder / f"frames.{kind}", save_all=True, append_images=[ImageOps.invert(rgb)])
        for orientation in [3, 6]:
            exif = Image.Exif()
            exif[0x112] = orientation
            rgb.save(folder / f"turned{orientation}.{kind}", exif=exif)
    rgb.save(folder / "webp.jpg", "WEBP", lossless=True)
    (folder / "plain.pgm").write_text("P2\n# Four greys\n2 2\n255\n0 90\n180 255\n")

    # From the top down, with masks, the longest header, and padding at the end.
    pixels = rgb.convert("RGBA").tobytes("raw", "BGRA") + bytes(2)
    header = struct.pack("<IiiHHII16x", 124, rgb.width, -rgb.height, 1, 32, 3, len(pixels))
    header += struct.pack("<4I68x", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    start = b"BM" + struct.pack("<III", 138 + len(pixels), 0, 138)
    (folder / "masks.bmp").write_bytes(start + header + pixels)


def write_images(folder):
    """One picture in every kind of file. Returns each as Pillow would show it on white."""
    noise = np.random.default_rng(1).integers(0, 256, (4, 7, 4), np.uint8)
    bands = [Image.fromarray(noise[..., i]).resize((35, 20), Image.BICUBIC) for i in range(4)]
    rgba, rgb = Image.merge("RGBA", bands), Image.merge("RGB", bands[:3])
    (folder / "a/deeper").mkdir(parents=True)
    (folder / "b").mkdir()
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        (rgba if "A" in mode else rgb).convert(mode).save(folder / f"a/{mode}.png")
    rgb.convert("P").save(folder / "a/keyed.png", transparency=rgb.convert("P").getpixel((17, 9)))
    rgb.resize((3, 4)).save(folder / "a/deeper/small.png")
    rgb.convert("L").save(folder / "b/grey.JPG")
    rgb.save(folder / "b/progressive.png", "JPEG", progressive=True)
    Image.merge("CMYK", bands).save(folder / "b/cmyk.jpeg")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        rgb.save(folder / f"b/turned{orientation}.jpg", exif=exif)
    rgb.save(folder / "b/turned.png", exif=exif)
    write_other_formats(folder / "b", rgba)

    shown = {}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
        white = Image.new("RGBA", image.size, "white")
        shown[str(path.relative_to(folder))] = Image.alpha_composite(white, image).convert("RGB")
    Image.fromarray(np.asarray(bands[0]).astype("u2") * 257).save(folder / "a/deep.png")
    for name in ["a/deep.tif", "a/deep.pgm"]:  # Their two bytes differ, so that their order shows.
        Image.fromarray(np.asarray(bands[0]).astype("u2") * 256 + 128).save(folder / name)
    return shown | {f"a/deep.{kind}": bands[0].convert("RGB") for kind in ["png", "tif", "pgm"]}


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_images_are_read_as_pillow_shows_them(tally, mode):
    shown = write_images(tally.folder / "images")
    # A model whose outputs are its inputs.
    size = len(mode) * 6 * 8
    save_file(
        {"1.weight": np.eye(size, dtype="f4"), "1.bias": np.zeros(size, "f4")}, tally.folder / "eye"
    )
    write_linear_job(
        tally,
        [len(mode), 6, 8],
        size,
        {"train": {"inputs": "x.npy", "targets": "y.npy"}},
        init_from="eye",
    )
    tally.save(x=np.zeros((203, size), np.uint8))
    tally.train("run", "--set", "steps=0")
    files = [row["file"] for row in tally.predict("run", "images")]
    assert sorted(files) == sorted(shown)
    for file, got in zip(files, tally.logits("run", "images"), strict=True):
        want = np.atleast_3d(ImageOps.fit(shown[file], (8, 6), Image.BILINEAR).convert(mode))
        np.testing.assert_allclose(
            got * 255, want.transpose(2, 0, 1).flatten(), atol=2.01, err_msg=file
        )


def test_a_lossless_format_gives_the_model_of_png_and_a_cut_file_only_a_warning(tally):
    pixels = np.random.default_rng(1).integers(0, 256, (6, 9, 11, 3), np.uint8)
    write_linear_job(tally, [3, 6, 8], 2, {"train": {"images": "images"}})
    for kind in ["png", "bmp", "tif", "webp", "ppm"]:
        for i, each in enumerate(pixels):
            path = tally.folder / kind / f"{i % 2}/{i}.{kind}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(each).convert("L" if i < 2 else "RGB").save(path, lossless=True)
        path.with_stem("cut").write_bytes(path.read_bytes()[:-60])
        output = tally.run(
            "train", "job.yaml", "--out", f"run-{kind}", "--set", f"data.train.images={kind}"
        )
        assert f"warning: skipped 1 file that cannot be read: 1/cut.{kind}" in output
        assert "Error in" not in output
        assert tally.model(f"run-{kind}") == tally.model("run-png"), kind


def test_a_folder_is_converted_once_however_many_start_and_strays_are_noted(tally, cache):
    images = tally.folder / "images"
    count = len(write_images(images))
    (images / "a/notes.txt").write_text("not an image")
    (images / "b/cut.jpg").write_bytes((images / "b/grey.JPG").read_bytes()[:-60])
    (images / ".thumbnails").mkdir()
    write_linear_job(
        tally, [3, 6, 8], 2, {"train": {"images": "images"}, "eval": {"images": "images"}}
    )
    starts = [tally.start("train", "job.yaml", "--out", f"run{i}") for i in range(4)]
    assert [each.wait() for each in starts] == [0] * 4
    assert len({tally.model(f"run{i}") for i in range(4)}) == 1
    for note in [
        "2 classes: a, b",
        "a/notes.txt",
        "cannot be read: b/cut.jpg",
        f"{count} training",
    ]:
        assert note in starts[0].output
    converted = {path: path.stat().st_ino for path in cache.glob("converted/*") if not path.suffix}
    assert len(converted) == 2
    tally.train("cluster", "--servers", 2, "--workers", 3)
    assert tally.model("cluster") == tally.model("run0")
    assert converted == {path: path.stat().st_ino for path in converted}
    assert tally.predict("run0", "images/a/L.png")[0]["prediction"] in {"a", "b"}

    (images / "a/L.png").write_bytes((images / "b/grey.JPG").read_bytes())
    assert tally.train("changed")["digest"] != tally.result("run0")["digest"]
    (images / "c").mkdir()
    assert "images/c has no JPEG or PNG" in tally.run("check", "job.yaml", code=2)


@pytest.fixture
def web(tally, monkeypatch):
    """Serves the test's folder to tally's User-Agent: with 503, then breaking off, then well."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tally.folder)

        def do_GET(self):
            requests.append(self.path)
            if not self.headers.get("User-Agent", "").startswith("tally/"):
                self.send_error(403)
            elif len(requests) == 1:
                self.send_error(503)
            else:
                super().do_GET()

        def copyfile(self, source, target):
            super().copyfile(io.BytesIO(source.read(100)) if len(requests) == 2 else source, target)

    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_a_url_is_retried_checked_and_cached(tally, web):
    root, requests = web
    sha256 = hashlib.sha256((tally.folder / "x.npy").read_bytes()).hexdigest()
    inputs = f"data.train.inputs={root}/x.npy#sha256={sha256}"
    assert (
        tally.train("fetched", "--set", inputs, "--workers", 3)["digest"]
        == tally.train("local")["digest"]
    )
    assert requests == ["/x.npy"] * 3

    other = "0" * 64
    assert sha256 in tally.run("check", "job.yaml", "--set", inputs.replace(sha256, other), code=2)
    missing = f"data.train.inputs={root}/z.npy#sha256={other}"
    assert "404" in tally.run("check", "job.yaml", "--set", missing, code=1)
    assert requests[3:] == ["/x.npy", "/z.npy"]


def test_a_download_that_is_damaged_in_the_cache_is_fetched_again(tally, web, cache):
    root, requests = web
    good = (tally.folder / "x.npy").read_bytes()
    path = cache / "downloads" / hashlib.sha256(good).hexdigest()
    check = ["check", "job.yaml", "--set", f"data.train.inputs={root}/x.npy#sha256={path.name}"]
    path.parent.mkdir(parents=True)
    path.write_bytes(good)
    assert "warning" not in tally.run(*check)
    assert not requests
    for damaged in [good[:-1] + bytes([good[-1] ^ 1]), good[:-1]]:
        path.write_bytes(damaged)
        assert f"{path} is damaged" in tally.run(*check)
        assert path.read_bytes() == good


def test_https_trusts_the_authorities_of_the_host_that_tally_runs_on(tally, cache, monkeypatch):
    tally.run("certs", "tls")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tally.folder / "tls/tls.crt", tally.folder / "tls/tls.key")
    sha256 = hashlib.sha256((tally.folder / "x.npy").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tally.folder)
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        inputs = f"data.train.inputs=https://127.0.0.1:{server.server_port}/x.npy#sha256={sha256}"
        assert "certificate" in tally.run("check", "job.yaml", "--set", inputs, code=1)
        monkeypatch.setenv("SSL_CERT_FILE", str(tally.folder / "tls/ca.crt"))
        tally.run("check", "job.yaml", "--set", inputs)
        server.shutdown()


def test_a_named_data_set_is_taken_from_the_cache(tally, cache):
    (cache / "downloads").mkdir(parents=True)
    archive = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    (cache / "downloads" / archive).write_bytes(bytes(5 * 3073))
    output = tally.run("check", tally.examples / "resnet.yaml")
    assert "5 training and 5 evaluation" in output
    assert f"{archive} was put there by hand, and does not have that checksum" in output
