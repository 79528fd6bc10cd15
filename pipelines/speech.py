"""Adds each clip's duration while packing, and trains a small classifier on batches of like length.

python pipelines/speech.py CLIPS

CLIPS is any source with the fields `audio` and `label`, such as a folder for each word. The clips are 16-bit WAV
files of one sampling rate. For FLAC or MP3, let `read_clip` call soundfile.
"""

import argparse
import io
import wave
from pathlib import Path

import numpy as np
import torch
from torch import nn

from aiinfra_data import ShardReader, pack
from aiinfra_data.torch import ShardLoader

WINDOW, HOP = 256, 128

parser = argparse.ArgumentParser()
parser.add_argument("clips")
parser.add_argument("--batch", type=int, default=16)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--output", type=Path, default=Path("build/speech"))


def read_clip(audio: bytes) -> tuple[np.ndarray, int]:
    """Returns the sound in one channel, and its sampling rate."""
    with wave.open(io.BytesIO(audio)) as clip:
        if clip.getsampwidth() != 2:
            raise ValueError(f"the clip has {8 * clip.getsampwidth()} bits, and not 16")
        frames = np.frombuffer(clip.readframes(clip.getnframes()), np.int16).reshape(-1, clip.getnchannels())
        return frames.mean(axis=1, dtype=np.float32) / 2**15, clip.getframerate()


def with_duration(sample: dict) -> dict:
    """Counts the frames that are there, since the header of a file that was cut short promises more."""
    sound, rate = read_clip(sample["audio"])
    return sample | {"duration": len(sound) / rate}


def with_spectrum(sample: dict) -> dict:
    sound = torch.from_numpy(read_clip(sample["audio"])[0])
    spectrum = torch.stft(
        sound, WINDOW, HOP, window=torch.hann_window(WINDOW), pad_mode="constant", return_complex=True
    )
    return {"spectrum": spectrum.abs().add(1e-3).log().T, "label": sample["label"]}


def padded(samples: list[dict]) -> dict:
    spectra = [sample["spectrum"] for sample in samples]
    return {
        "spectrum": nn.utils.rnn.pad_sequence(spectra, batch_first=True),
        "is_sound": nn.utils.rnn.pad_sequence([torch.ones(len(each)) for each in spectra], batch_first=True),
        "label": torch.tensor([sample["label"] for sample in samples]),
    }


class SmallModel(nn.Module):
    def __init__(self, classes: int, width: int = 64) -> None:
        super().__init__()
        bands = WINDOW // 2 + 1
        self.normalize = nn.LayerNorm(bands)
        self.listen = nn.Sequential(
            nn.Conv1d(bands, width, 5, padding=2), nn.ReLU(), nn.Conv1d(width, width, 5, padding=2), nn.ReLU()
        )
        self.predict = nn.Linear(width, classes)

    def forward(self, spectrum: torch.Tensor, is_sound: torch.Tensor) -> torch.Tensor:
        heard = self.listen(self.normalize(spectrum).transpose(1, 2)) * is_sound[:, None]
        return self.predict(heard.sum(dim=2) / is_sound.sum(dim=1, keepdim=True))


def main(options: argparse.Namespace) -> None:
    report = pack(options.clips, options.output, map=with_duration)
    split = "train" if "train" in report.splits else None
    reader = ShardReader(options.output, split=split, bucket_by="duration", transform=with_spectrum)
    loader = ShardLoader(reader, options.batch, num_workers=options.workers, collate_fn=padded)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = SmallModel(len(reader.classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    for epoch in range(options.epochs):
        loader.set_epoch(epoch)
        losses, sound, room = [], 0, 0
        for batch in loader:
            scores = model(batch["spectrum"].to(device), batch["is_sound"].to(device))
            loss = nn.functional.cross_entropy(scores, batch["label"].to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            sound += int(batch["is_sound"].sum())
            room += batch["is_sound"].numel()
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, padding {1 - sound / room:.1%}")


if __name__ == "__main__":
    main(parser.parse_args())
