"""The storage flags give the options that were typed, and no printed command shows a secret."""

import shlex

import pytest

from aiinfra_data import Mix, PackedDataset, ShardReader, UsageError
from aiinfra_data.cli.storage import printed_arguments
from aiinfra_data.cli.storage_words import hide_secrets, parse_options
from aiinfra_data.dataset.beside import options_beside
from tests.support import cli, numbered_dataset

MARK = "0s3cr3tMARK"
PARSED = {
    "secret=00123 key=1e5 password=22 token=null a={b": {
        "secret": "00123",
        "key": "1e5",
        "password": "22",
        "token": "null",
        "a": "{b",
    },
    "secret=a=b== empty=": {"secret": "a=b==", "empty": ""},
    "anon=true use_ssl=False": {"anon": True, "use_ssl": False},
    "port=2222 read_timeout=0.5 block_size=8MB": {"port": 2222, "read_timeout": 0.5, "block_size": "8MB"},
    'depth:=3 password:="true" name:="env:A"': {"depth": 3, "password": "true", "name": "env:A"},
    'a.b=x a={"c":1} a.d.e=y': {"a": {"b": "x", "c": 1, "d": {"e": "y"}}},
    "dfs.block.size=1 extra_conf.fs.a.b=2": {"dfs.block.size": "1", "extra_conf": {"fs.a.b": "2"}},
    "secret=env:LAB anon=env:OPEN key=1 key=2": {"secret": "007", "anon": False, "key": "2"},
}


@pytest.mark.parametrize("words", PARSED)
def test_words_give_these_options(words):
    assert repr(parse_options(words.split(), {"LAB": "007", "OPEN": "false"})) == repr(PARSED[words])


@pytest.mark.parametrize(
    "word",
    [
        f"secret={MARK}",
        f"client_kwargs.aws_secret_access_key={MARK}",
        f'client_kwargs={{"aws_session_token": "{MARK}"}}',
        f'password:="{MARK}"',
        f"headers.X-Api={MARK}",
        f"connection_string=AccountKey={MARK}",
        f"proxy=http://me:{MARK}@127.0.0.1:1",
    ],
)
def test_a_secret_is_hidden_and_the_hidden_word_is_refused(word):
    printed = printed_arguments(["--source-option", word, f"--storage-option={word}"])
    assert MARK not in str([printed, hide_secrets(parse_options([word], {}))])
    with pytest.raises(UsageError, match="was hidden"):
        parse_options([printed[1]], {})


def test_words_without_a_secret_stay_as_typed():
    words = ["endpoint_url=http://127.0.0.1:1", "secret=env:LAB", "key_filename=id", "use_token=true", "port:=2"]
    arguments = ["--field", "key=a/{id}", *(each for word in words for each in ("--storage-option", word))]
    assert printed_arguments(arguments) == arguments


@pytest.mark.parametrize(
    ("slip", "told"),
    [
        (f"--storage-option {MARK}", "KEY=VALUE"),
        (f"--storage-option secret {MARK}", "KEY=VALUE"),
        (f"--storage-option secret= {MARK}", "no space after"),
        (f"--storage-option key=a secret={MARK}", "its own flag"),
        (f"--storage-options secret={MARK}", "No such option"),
        (f"--storage-options=secret={MARK}", "No such option"),
        (f"secret={MARK}", "extra argument"),
        (f"https://me:{MARK}@127.0.0.1:1/data", "extra argument"),
        (f"--storage-option \"token={{'a': '{MARK}'}}\"", "not JSON"),
        (f"--storage-option a={MARK} --storage-option a.b={MARK}", "plain value"),
        ("--storage-option secret=env:NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE"),
    ],
)
def test_a_slip_is_explained_without_the_secret(slip, told):
    printed = cli("info", "data", *shlex.split(slip), status=2).output
    assert told in printed
    assert MARK not in printed


@pytest.mark.parametrize(
    ("dataset", "file", "shares"),
    [
        ("s3://a/data", "s3a://b/keys.txt", True),
        ("https://a.test/data", "https://a.test/keys.txt", True),
        ("https://a.test/data", "https://a.test.b.test/keys.txt", False),
        ("https://a.test/data", "http://a.test/keys.txt", False),
        ("s3://a/data", "gs://a/keys.txt", False),
        ("data", "s3://a/keys.txt", True),
    ],
)
def test_a_file_beside_a_dataset_gets_its_options_only_on_the_same_service(dataset, file, shares):
    assert bool(options_beside(dataset, file, {"token": MARK})) == shares


def test_options_that_would_have_no_effect_are_refused():
    data = PackedDataset(numbered_dataset(3))
    for opened in (data, Mix([(data, 1)])):
        with pytest.raises(UsageError, match=f"Give storage_options to {type(opened).__name__}"):
            ShardReader(opened, storage_options={"anon": True})
