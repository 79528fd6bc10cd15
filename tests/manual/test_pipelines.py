import io
import json
import os
import random
import re
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from aiinfra_data import ImageOptions, pack
from aiinfra_data.stores import open_store
from tests.support import (
    ROOT,
    SHAPES,
    class_files,
    cli,
    free_port,
    picture,
    run,
    samples_of,
    shell_environment,
    torchrun,
    write_tree,
    zip_bytes,
)

PIPELINES = ROOT / "pipelines"


def scores(printed):
    return [tuple(map(int, found)) for found in re.findall(r"epoch (\d+): (\d+) of (\d+) right", printed)]


@pytest.mark.cluster
def test_imagenet_through_s3_learns_and_resumes_on_other_ranks(minio):
    def train(ranks, epochs):
        command = [PIPELINES / "imagenet.sh", SHAPES, url, "nvme", "--epochs", epochs]
        return scores(run(command, env=shell_environment(RANKS=ranks, MASTER_PORT=free_port())).stdout)

    url = minio.new_url()
    epochs, right, total = zip(*train(2, 6), *train(1, 12), strict=True)
    assert epochs == tuple(range(12))
    assert set(total) == {30}
    assert right[-1] >= 24  # Chance is 10.


@pytest.mark.cluster
def test_training_learns_from_stored_pixels():
    pack(SHAPES, "data", images=ImageOptions(resize=40, pixels=True))
    _, right, total = scores(run(torchrun(1, PIPELINES / "train.py", "data", "--epochs", 8)).stdout)[-1]
    assert total == 30
    assert right >= 24  # Chance is 10.


RECTANGLES = {1: (4, 6, 50, 40), 2: (100, 20, 56, 60), 3: (30, 70, 40, 44)}
"""Gives the x, y, width and height for each category, which is drawn in the colour channel of its number."""


def pack_rectangles(counts, images=None):
    """Packs a picture for each count, with that many of the rectangles."""
    categories = [{"id": number, "name": f"c{number}"} for number in RECTANGLES]
    files, coco = {}, {"images": [], "annotations": [], "categories": categories}
    for number, count in enumerate(counts):
        canvas, encoded = Image.new("RGB", (160, 120)), io.BytesIO()
        for category, (x, y, width, height) in list(RECTANGLES.items())[:count]:
            canvas.paste(tuple(255 * (channel == category) for channel in RECTANGLES), (x, y, x + width, y + height))
            row = {"image_id": number, "category_id": category, "bbox": [x, y, width, height]}
            coco["annotations"].append({"id": len(coco["annotations"]), **row})
        canvas.save(encoded, "PNG")
        files[f"images/{number}.png"] = encoded.getvalue()
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": 160, "height": 120})
    pack(write_tree("src", {**files, "instances.json": json.dumps(coco)}), "data", images=images, workers=1)


def detection_batches(batch, slots):
    make_loader = runpy.run_path(str(PIPELINES / "detect.py"))["make_loader"]
    return list(make_loader("data", None, side=64, batch=batch, slots=slots, workers=0))


@pytest.mark.parametrize("options", [{}, {"resize": 90}, {"resize": 90, "pixels": True}], ids=str)
def test_detection_boxes_cover_their_rectangles_in_the_crop(options):
    pack_rectangles([3] * 40, ImageOptions(**options))
    (batch,) = detection_batches(batch=40, slots=3)
    mirrored = set()
    for image, boxes, labels in zip(batch["image"], batch["boxes"], batch["labels"], strict=True):
        found = dict(zip(labels.tolist(), boxes.tolist(), strict=True))
        for category in RECTANGLES:
            ys, xs = torch.nonzero(image[category - 1] > 127, as_tuple=True)
            if len(xs):
                drawn = [int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1]
                assert found[category] == pytest.approx(drawn, abs=1)
            elif category in found:
                left, top, right, bottom = found[category]
                assert 0 < min(right - left, bottom - top) < 1.5
        if {2, 3} <= found.keys():
            mirrored.add(found[2][0] < found[3][0])
    assert mirrored == {False, True}
    assert -1 in batch["labels"]  # Some rectangle fell outside its crop.


@pytest.mark.parametrize("counts", [[0, 0, 0, 1], [1] * 4, [2] * 4, [0, 1, 2, 3], [3] * 4], ids=str)
def test_detection_batches_have_one_structure_and_lose_no_box(counts):
    pack_rectangles(counts)
    for batch, roomy in zip(detection_batches(2, slots=1), detection_batches(2, slots=5), strict=True):
        slots = max(1, int((roomy["labels"] != -1).sum(dim=1).max()))
        assert {name: (value.dtype, value.shape) for name, value in batch.items()} == {
            "image": (torch.uint8, (2, 3, 64, 64)),
            "boxes": (torch.float32, (2, slots, 4)),
            "labels": (torch.int64, (2, slots)),
        }
        assert roomy["boxes"].shape == (2, 5, 4)
        assert torch.equal(batch["boxes"], roomy["boxes"][:, :slots])


def losses(printed):
    return [float(loss) for loss in re.findall(r"epoch \d+: loss ([\d.]+)", printed)]


def documents(phrases, count):
    """Gives texts of many lengths. The first is empty."""
    generator = random.Random(0)
    return [" ".join(generator.choices(phrases, k=number % 23)) for number in range(count)]


@pytest.mark.cluster
def test_the_language_model_gets_every_token_and_learns_from_the_mix():
    from tokenizers import ByteLevelBPETokenizer

    corpora = [
        documents(["the cat sat on the mat.", "a naïve dog ran to the café.", "birds sing at dawn."], 150),
        documents(["for x in xs: print(x)\n", "import os\n", "return a + b\n"], 60),
    ]
    write_tree(
        ".", {f"{n}.jsonl": "\n".join(json.dumps({"text": text}) for text in corpora[n]) for n in range(len(corpora))}
    )
    stock = ByteLevelBPETokenizer()
    stock.train_from_iterator(corpora[0] + corpora[1], 400, show_progress=False, special_tokens=["<|endoftext|>"])
    stock.enable_truncation(8)  # The recipe must lift a limit that was saved with the tokenizer.
    stock.save("tokenizer.json")
    stock.no_truncation()

    options = ["--weights", 0.75, 0.25, "--tokenizer", "tokenizer.json", "--block", 16, "--epochs", 2]
    printed = run([sys.executable, PIPELINES / "language_model.py", "0.jsonl", "1.jsonl", *options]).stdout

    for number, texts in enumerate(corpora):
        expected = {}
        for row, text in enumerate(texts):
            tokens = [*stock.encode(text).ids, stock.token_to_id("<|endoftext|>")]
            for start in range(0, len(tokens), 16):
                expected[f"{number}.jsonl/{row}#{start // 16}"] = (tokens[start : start + 16] + [65_535] * 16)[:16]
        blocks = {key: sample["tokens"] for key, sample in samples_of(f"build/tokens/{number}").items()}
        assert {key: block.tolist() for key, block in blocks.items()} == expected
        assert {block.dtype.name for block in blocks.values()} == {"uint16"}
    prose, code = json.loads(printed.rpartition("by corpus ")[2])
    assert prose / (prose + code) == pytest.approx(0.75, abs=0.01)
    first, last = losses(printed)
    assert last < min(first, 0.6)  # The frequencies of the tokens alone would give about 3.


@pytest.mark.cluster
def test_the_language_model_refuses_ids_that_uint16_cannot_hold():
    from tokenizers import Tokenizer, models

    def load(size):
        Tokenizer(models.WordLevel({f"w{n}": n for n in range(size)}, "w0")).save("tokenizer.json")
        return runpy.run_path(str(PIPELINES / "language_model.py"))["load_tokenizer"]("tokenizer.json", "w0")

    assert load(65_535).token_to_id("w65534") == 65_534
    for size in (65_536, 70_000):  # The id 65,535 would be taken for padding.
        with pytest.raises(SystemExit, match="uint16"):
            load(size)


@pytest.mark.cluster
def test_speech_gets_true_durations_and_learns_from_batches_of_like_length():
    generator, durations = np.random.default_rng(0), {}
    for number in range(192):
        pitch, channels = (300, 900, 2000)[number % 3], 1 + number % 2
        times = np.arange(generator.integers(800, 8000)) / 8000
        sound = 3000 * np.sin(2 * np.pi * pitch * times) + generator.normal(0, 2000, len(times))
        key = f"pitch{pitch}/{number}.wav"
        Path("clips", key).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(f"clips/{key}", "wb") as clip:
            clip.setparams((channels, 2, 8000, 0, "NONE", ""))
            clip.writeframes(sound.astype(np.int16).repeat(channels).tobytes())
        with wave.open(f"clips/{key}") as clip:
            durations[key] = clip.getnframes() / clip.getframerate()

    printed = run([sys.executable, PIPELINES / "speech.py", "clips", "--batch", 8, "--epochs", 3]).stdout

    samples = samples_of("build/speech")
    assert {key: sample["duration"] for key, sample in samples.items()} == durations
    assert all(sample["audio"] == Path("clips", key).read_bytes() for key, sample in samples.items())
    paddings = [float(share) for share in re.findall(r"padding ([\d.]+)%", printed)]
    assert len(paddings) == 3
    assert max(paddings) < 6  # Batches that are drawn at random have about 40%.
    assert losses(printed)[-1] < min(losses(printed)[0], 0.1)  # Chance is 1.1.


def test_a_remote_zip(minio):
    assert "150 samples of 3 classes" in run([sys.executable, PIPELINES / "remote_zip.py"]).stdout
    store = open_store(minio.new_url())
    store.write("a.zip", zip_bytes({"a/1.jpg": picture(), "b/1.jpg": picture(), **class_files(1)}))
    assert "left out c0/0.jpg" in run([sys.executable, PIPELINES / "remote_zip.py", f"{store.url}/a.zip", "out"]).stdout


def test_hdf5_to_hdfs(hdfs):
    url = hdfs.new_url()
    for arguments in ([], ["build/shapes.h5", "--to", url]):
        assert "train: read 120" in run([sys.executable, PIPELINES / "hdf5_to_hdfs.py", *arguments]).stdout
    cli("verify", url, "--source", "build/shapes.h5")


@pytest.mark.cluster
def test_the_sbatch_script_on_two_pretended_nodes():
    """The stand-in for srun starts the command once for each node, with SLURM's variables and a disk of its own."""
    srun = """#!/usr/bin/env bash
    for node in 0 1; do
        (mkdir -p node$node && cd node$node && ln -sfn "$PIPELINES" pipelines && SLURM_NODEID=$node exec "$@") &
        jobs+=($!)
    done
    wait "${jobs[0]}" && wait "${jobs[1]}"
    """
    write_tree("bin", {"srun": srun}).joinpath("srun").chmod(0o755)
    pack(SHAPES, "data", shard_size="64KB")
    environment = shell_environment(
        SLURM_NNODES=2, RANKS=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), PIPELINES=PIPELINES
    )
    environment["PATH"] = f"{Path('bin').absolute()}:{environment['PATH']}"
    command = ["bash", PIPELINES / "stage_and_train.sbatch", Path("data").absolute(), "nvme", "--epochs", 1]
    assert [total for _, _, total in scores(run(command, env=environment).stdout)] == [30]
    assert all(len(os.listdir(f"node{node}/nvme/train")) < len(os.listdir("data/train")) for node in (0, 1))


def test_the_kubernetes_job_fits_the_schema_and_its_init_container_stages(minio):
    import kubernetes_validate  # At the top, every test process would wait for it.

    job = yaml.safe_load((PIPELINES / "kubernetes.yaml").read_text())
    kubernetes_validate.validate(job, kubernetes_validate.utils.latest_version(), strict=True)
    program, _, destination = job["spec"]["template"]["spec"]["initContainers"][0]["command"]
    pack(SHAPES, url := minio.new_url())
    run([program, url, f".{destination}"], env=shell_environment())
    cli("verify", f".{destination}", "--source", SHAPES)
    assert destination in job["spec"]["template"]["spec"]["containers"][0]["command"]
