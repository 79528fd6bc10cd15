"""Miniatures of further datasets of sounds, videos and texts, each as it is downloaded."""

from tests.datasets.contents import archive, each, lines, named, others, under
from tests.datasets.miniature import Right, miniature


@miniature(
    Right(
        {"train": 3, "test": 1},
        {"World": 1, "Business": 2, "Sci/Tech": 1},
        label_of={"train.csv/0": "Business"},
        holds={"train.csv/1": ['A "new" chip, again']},
    ),
    "ag-news",
)
def ag_news():
    files = {
        "train.csv": lines('"3","Oil rises","It is up."', '"4","A ""new"" chip, again","Faster."', '"1","Talks","On."'),
        "test.csv": lines('"3","Oil falls","It is down."'),
        "classes.txt": lines("World", "Sports", "Business", "Sci/Tech"),
        "readme.txt": "News",
    }
    return archive("ag_news_csv.tar.gz", under("ag_news_csv", files))


@miniature(Right({"": 3}, {"ham": 2, "spam": 1}, holds={"SMSSpamCollection/0": ['"Wait for me']}), "sms-spam")
def sms_spam():
    messages = lines('ham\t"Wait for me', "spam\tWin £100, now", 'ham\tFine."')
    return archive("sms+spam+collection.zip", {"SMSSpamCollection": messages, "readme": "Messages"})


@miniature(Right(each("fold1 fold2", 2), {0: 2, 14: 2}, holds={"2-100032-A-14.wav": ["chirping_birds"]}), "esc50")
def esc50():
    rows = {
        f"{fold}-100032-A-{target}.wav": f"{fold},{target},{category},{target == 0},100032,A"
        for fold in (1, 2)
        for target, category in [(0, "dog"), (14, "chirping_birds")]
    }
    table = lines("filename,fold,target,category,esc10,src_file,take", map(",".join, rows.items()))
    files = others([*(f"audio/{name}" for name in rows), "esc50.gif", "README.md", "meta/esc50-human.xlsx"])
    return under("ESC-50-master", files | {"meta/esc50.csv": table})


@miniature(Right(each("fold1 fold10", 2), {3: 2, 8: 2}, holds={"7010-8-0-0.wav": ["siren"]}), "urbansound8k")
def urbansound8k():
    files, rows = {}, ["slice_file_name,fsID,start,end,salience,fold,classID,class"]
    for fold in (1, 10):
        for number, sound in [(3, "dog_bark"), (8, "siren")]:
            name = f"{7000 + fold}-{number}-0-0.wav"
            files |= others([f"audio/fold{fold}/{name}"])
            rows.append(f"{name},{7000 + fold},0.0,4.0,1,{fold},{number},{sound}")
    return under("UrbanSound8K", files | {"metadata/UrbanSound8K.csv": lines(rows), "UrbanSound8K_README.txt": "City"})


@miniature(
    Right(
        {"dev-clean": 2, "test-other": 2},
        holds={"84_121_000007_000001.wav": [named("dev-clean/84/121/84_121_000007_000001.normalized.txt"), 84]},
    ),
    "libritts",
)
def libritts():
    files = {}
    for part, speaker in {"dev-clean": 84, "test-other": 367}.items():
        start = f"{part}/{speaker}/121/{speaker}_121"
        names = [f"{start}_000007_00000{n}.{end}" for n in (0, 1) for end in ("wav", "original.txt", "normalized.txt")]
        names += [f"{start}.trans.tsv", f"{start}.book.tsv", "SPEAKERS.txt"]
        files |= archive(f"{part}.tar.gz", under("LibriTTS", others(names)))
    return files


@miniature(
    Right(
        {"": 3},
        holds={"p225_001_mic1.flac": [named("wav48_silence_trimmed/p225/p225_001_mic2.flac"), "p225", b"Call her.\n"]},
    ),
    "vctk",
)
def vctk():
    takes = [("p225", 1), ("p225", 2), ("p280", 1), ("p315", 1), ("p315", 2)]
    files = others(f"wav48_silence_trimmed/{speaker}/{speaker}_001_mic{mic}.flac" for speaker, mic in takes)
    files |= each("txt/p225/p225_001.txt txt/p280/p280_001.txt", "Call her.\n")
    return files | others(["speaker-info.txt", "wav48_silence_trimmed/log.txt"])


@miniature(
    Right({"train": 4, "test": 2}, each("Archery HandstandPushups", 3), label_of={"v_Archery_g01_c01": "Archery"}),
    "ucf101",
)
def ucf101():
    # One folder is spelled otherwise than its videos.
    starts = ["Archery/v_Archery", "HandstandPushups/v_HandStandPushups"]
    files, lists = {}, {"classInd.txt": "1 Archery\r\n2 HandstandPushups\r\n"}
    for fold in (1, 2, 3):
        train = (f"{starts[n]}_g0{group}_c01.avi {n + 1}\r" for n in (0, 1) for group in (1, 2, 3) if group != fold)
        test = [f"{start}_g0{fold}_c01.avi" for start in starts]
        lists |= {f"trainlist0{fold}.txt": lines(train), f"testlist0{fold}.txt": lines(f"{name}\r" for name in test)}
        files |= others(f"UCF-101/{name}" for name in test)
    return files | archive("UCF101TrainTestSplits-RecognitionTask.zip", under("ucfTrainTestlist", lists))
