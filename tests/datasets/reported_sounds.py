"""Miniatures whose samples are sounds or videos."""

import json

from tests.datasets.contents import each, json_lines, lines, named, others, picture, pictures
from tests.datasets.miniature import ListOf, Right, miniature

_READERS = {"train-clean-100": (19, 26, 27), "dev-clean": (84, 174), "test-clean": (61, 121)}


@miniature(
    Right({"train-clean-100": 12, "dev-clean": 8, "test-clean": 8}, holds={"84-1084-0002.flac": ["IT ISN'T LINE C"]}),
    "librispeech",
)
def librispeech():
    files = each("BOOKS.TXT CHAPTERS.TXT LICENSE.TXT README.TXT SPEAKERS.TXT", "; notes\n")
    for split, readers in _READERS.items():
        for reader in readers:
            folder, chapter = f"{split}/{reader}/{1000 + reader}", f"{reader}-{1000 + reader}"
            files |= others(f"{folder}/{chapter}-{n:04}.flac" for n in range(4))
            said = (f"{chapter}-{n:04} IT ISN'T LINE {letter}" for n, letter in enumerate("ABCD"))
            files[f"{folder}/{chapter}.trans.txt"] = lines(said)
    return files


@miniature(
    Right({"train": 18, "validation": 9, "testing": 9}, each("go no yes", 12), ignored="_background_noise_"),
    "speech-commands",
)
def speech_commands():
    def clips(speakers):
        return [f"{word}/0a7c2a8{speaker}_nohash_0.wav" for word in ("go", "no", "yes") for speaker in speakers]

    files = others([*clips("0123456789ab"), "_background_noise_/white_noise.wav"])
    files |= others(["_background_noise_/README.md", "README.md", "LICENSE"])
    return files | {"validation_list.txt": lines(clips("678")), "testing_list.txt": lines(clips("9ab"))}


@miniature(
    Right({"train": 4, "dev": 3, "test": 3}, apart=6, holds={"common_voice_en_1005.mp3": ["This is sentence 5."]}),
    "common-voice",
)
def common_voice():
    clips = [f"common_voice_en_{1000 + n}.mp3" for n in range(16)]
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tlocale\tsegment"
    rows = [f"c{n // 2}ab\t{clip}\tThis is sentence {n}.\t2\t0\t\t\t\ten\t" for n, clip in enumerate(clips)]
    parts = {"train": rows[:4], "dev": rows[4:7], "test": rows[7:10], "validated": rows[:12]}
    parts |= {"invalidated": rows[12:14], "other": rows[14:]}
    return {
        **others(f"clips/{clip}" for clip in clips),
        **{f"{name}.tsv": lines(header, part) for name, part in parts.items()},
        "clip_durations.tsv": lines("clip\tduration[ms]", (f"{clip}\t{3000 + n}" for n, clip in enumerate(clips))),
        "reported.tsv": lines("sentence\tsentence_id\tlocale\treason", "Strange words\tab12\ten\tgrammar"),
    }


_QUOTED = ["To begin.", '"It opens here', "Between the two.", 'and ends here."', "Nearly done.", "The end."]


@miniature(Right({"": 6}, any_split_names=True, holds={f"c{n}.wav": [text] for n, text in enumerate(_QUOTED)}))
def open_quote_in_joined_tsv():
    rows = (f"c{n}.wav\t{text}\t2" for n, text in enumerate(_QUOTED))
    return others(f"clips/c{n}.wav" for n in range(6)) | {"train.tsv": lines("path\tsentence\tup_votes", rows)}


_READ = ["Type, in a sense, is old", "in 1455, or so", '"Two pages," she said, and left', *_QUOTED[:5]]


@miniature(Right({"": 8}, holds={f"LJ001-{n:04}.wav": [text] for n, text in enumerate(_READ, 1)}), "ljspeech")
def ljspeech():
    table = lines(f"LJ001-{n:04}|{text}|{text}" for n, text in enumerate(_READ, 1))
    return others(f"wavs/LJ001-{n:04}.wav" for n in range(1, 9)) | {"metadata.csv": table, "README": "Speech"}


@miniature(Right({"": 4}, holds={"2.wav": ["clip 2", 3.5]}))
def nemo_manifest():
    rows = [{"audio_filepath": f"wavs/{n}.wav", "duration": n + 1.5, "text": f"clip {n}"} for n in range(4)]
    return others(row["audio_filepath"] for row in rows) | {"manifest.json": json_lines(rows)}


@miniature(Right({"": 6}, each("run walk", 3), holds={"*": [ListOf(12)]}))
def frame_folders():
    clips = [f"{action}/{action}_clip{n}" for action in ("run", "walk") for n in range(3)]
    return pictures(f"{clip}/{frame}.jpg" for clip in clips for frame in range(1, 13))


@miniature(Right({"": 4}, holds={"clip2": [named("clip2.mp4"), picture("clip2.jpg"), b'{"title": "clip 2"}']}))
def video_with_poster():
    files = others(f"clip{n}.mp4" for n in range(4)) | pictures(f"clip{n}.jpg" for n in range(4))
    return files | {f"clip{n}.json": json.dumps({"title": f"clip {n}"}) for n in range(4)}
