"""Gives reported miniatures the archives and the oddities of their real downloads."""

from dataclasses import replace

from tests.datasets import reported_classes, reported_scenes, reported_sounds
from tests.datasets.contents import archive, each, lines, mask, masks, pictures, under
from tests.datasets.miniature import Right, miniature

_APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X"


def _like(original, **changes):
    return miniature(replace(original.right, **changes), original.layout)


def _starting(start, files):
    return {name: content for name, content in files.items() if name.startswith(start)}


@_like(reported_classes.celeba)
def celeba_download():
    files = reported_classes.celeba.files()
    faces = _starting("img_align_celeba/", files)
    lists = {name: text.replace("\n", "\r\n") for name, text in files.items() if name not in faces}
    return archive("Img/img_align_celeba.zip", faces) | under("Anno", lists)


@_like(reported_classes.chexpert)
def chexpert_in_a_renamed_folder():
    return under("archive", reported_classes.chexpert.files())


@_like(reported_scenes.cityscapes)
def cityscapes_download():
    files = reported_scenes.cityscapes.files()
    return {
        **archive("leftImg8bit_trainvaltest.zip", _starting(("leftImg8bit", "README"), files)),
        **archive("gtFine_trainvaltest.zip", _starting(("gtFine", "README"), files)),
    }


@_like(reported_sounds.common_voice, apart=4)
def common_voice_with_an_empty_list():
    files = reported_sounds.common_voice.files()
    del files["clips/common_voice_en_1014.mp3"], files["clips/common_voice_en_1015.mp3"]
    files["other.tsv"] = lines(files["other.tsv"].splitlines()[0])
    files["validated_sentences.tsv"] = lines("sentence_id\tsentence", "ab12\tNever read.")
    return archive("cv-corpus-17.0-en.tar.gz", under("cv-corpus-17.0/en", files))


_ALBATROSS = "002.Laysan_Albatross/Laysan_Albatross_0002_7002"


@_like(reported_classes.cub200, holds={f"{_ALBATROSS}.jpg": [mask(f"segmentations/{_ALBATROSS}.png"), 5.0]})
def cub200_with_masks():
    files = reported_classes.cub200.files() | {"parts/parts.txt": "1 back\n", "attributes/certainties.txt": "1 no\n"}
    outlines = masks(f"segmentations{name[6:-4]}.png" for name in _starting("images/", files))
    return archive("CUB_200_2011.tgz", under("CUB_200_2011", files)) | archive("segmentations.tgz", outlines)


@_like(reported_scenes.decathlon)
def decathlon_download():
    files = reported_scenes.decathlon.files() | each("imagesTr/._liver_0.nii.gz ._dataset.json", _APPLE_DOUBLE)
    return archive("Task03_Liver.tar", under("Task03_Liver", files))


@_like(reported_scenes.flickr8k, apart=1)
def flickr8k_download():
    files = reported_scenes.flickr8k.files() | pictures(["Flicker8k_Dataset/99_unlisted.jpg"])
    texts = {name.split("/")[1]: text for name, text in _starting("Flickr8k_text", files).items()}
    texts["Flickr8k.token.txt"] += lines("2258277193_586949ec62.jpg.1#0\tA lost one .", "99_unlisted.jpg#0\tA cat .")
    texts["Flickr8k.lemma.token.txt"] = texts["Flickr8k.token.txt"]
    return archive("Flickr8k_Dataset.zip", _starting("Flicker8k", files)) | archive("Flickr8k_text.zip", texts)


@_like(reported_classes.ham10000)
def ham10000_with_copies():
    files = reported_classes.ham10000.files()
    copies = {name.replace("HAM", "ham"): content for name, content in _starting("HAM10000_images", files).items()}
    return archive("archive.zip", files | copies | {"hmnist_8_8_L.csv": lines("pixel0000,label", "172,2")})


@_like(reported_sounds.librispeech)
def librispeech_download():
    files, archives = reported_sounds.librispeech.files(), {}
    for part in reported_sounds.librispeech.right.splits:
        archives |= archive(f"{part}.tar.gz", under("LibriSpeech", _starting((part, "README"), files)))
    return archives


@miniature(
    Right(
        {"train": 3, "test": 9},
        {"good": 6, "bent_wire": 3, "cable_swap": 3},
        holds={"test/bent_wire/001.png": [mask("cable/ground_truth/bent_wire/001_mask.png")]},
    ),
    "mvtec-ad",
)
def mvtec_category():
    return {
        name.removeprefix("cable/"): data for name, data in _starting("cable", reported_scenes.mvtec.files()).items()
    }


@_like(reported_classes.oxford_pets, apart=1, labels={**reported_classes.oxford_pets.right.labels, None: 1})
def oxford_pets_download():
    files = reported_classes.oxford_pets.files() | pictures(["images/Abyssinian_34.jpg"])
    files |= masks(["annotations/trimaps/Abyssinian_34.png"]) | {
        "annotations/trimaps/._Abyssinian_34.png": _APPLE_DOUBLE
    }
    return {
        **archive("images.tar.gz", _starting("images", files)),
        **archive("annotations.tar.gz", _starting("annotations", files)),
    }
