"""A reader that follows docs/format.md, and shares no code with the package."""

import io
import json
from pathlib import Path

import numpy as np
from xxhash import xxh3_64


def read_changed(folder):
    """The root's manifest of version 2, and each split's samples by the root's copy of its manifest."""
    root, _ = read_split(folder)
    copies = root["split_manifests"].items()
    return root, {name: read_split(Path(folder, name), text.encode())[1] for name, text in copies}


def mark_of(key, values):
    """The two numbers by which a removal knows a sample whose marked fields hold these bytes."""
    content = 0
    for value in values:
        content = hashed(content ^ hashed(xxh3_64(value).intdigest(), 11), 11)
    return [xxh3_64(key).intdigest(), content]


def read_split(folder, data=None):
    """The manifest and all samples."""
    data = data or Path(folder, ".aiinfra/manifest.json").read_bytes()
    manifest, samples = json.loads(data), []
    assert xxh3_64(data[data.index(b",") + 1 :]).hexdigest() == manifest["checksum"]
    for shard in manifest["shards"]:
        content, index = (Path(folder, name).read_bytes() for name in (shard["name"], f".aiinfra/{shard['name']}.idx"))
        assert [xxh3_64(each).hexdigest() for each in (content, index)] == [shard["checksum"], shard["index_checksum"]]
        columns = _columns(index)
        keys = io.BytesIO(columns["key_bytes:"].tobytes())
        for row, length in enumerate(columns["key_length:"].tolist()):
            values = {field["name"]: _value(field, columns, row, content) for field in manifest["fields"]}
            samples.append({"__key__": keys.read(length).decode(), **values})
    return manifest, samples


def _columns(index):
    at, columns = 8 + int.from_bytes(index[4:8], "little"), {}
    for name, dtype, count in json.loads(index[8:at])["columns"]:
        at = ceil(at, 8) * 8
        columns[name] = np.frombuffer(index, dtype, count, at)
        at += columns[name].nbytes
    return columns


def _value(field, columns, row, content):
    own = {
        name.partition(":")[0]: column for name, column in columns.items() if name.partition(":")[2] == field["name"]
    }
    if "value" in own:
        return None if "missing" in own and own["missing"][row] else own["value"][row].item()
    if own["size"][row] < 0:
        return None
    data = content[int(own["offset"][row]) :][: int(own["size"][row])]
    assert xxh3_64(data).intdigest() == own["checksum"][row]
    if field["kind"] == "list":
        items = _items(io.BytesIO(data), field["framing"])
        return [np.load(io.BytesIO(item)) if field["items"] == "array" else item for item in items]
    if field["kind"] == "array":
        raw = "dtype" in field
        return np.frombuffer(data, field["dtype"]).reshape(field.get("shape", ())) if raw else np.load(io.BytesIO(data))
    return {"bytes": bytes, "str": bytes.decode, "json": json.loads}[field["kind"]](data)


def _items(file, framing):
    list_head, item_head = {"msgpack": (5, 5), "lengths": (0, 4), "protobuf": (0, 6)}[framing]
    file.read(list_head)
    while head := file.read(item_head):
        if framing == "protobuf":
            yield file.read(sum(byte % 128 * 128**place for place, byte in enumerate(head[1:])))
        else:
            yield file.read(int.from_bytes(head[-4:], "big" if framing == "msgpack" else "little"))


def ceil(a, b):
    return -(-a // b)


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def hashed(position, *context):
    state = 0
    for value in context:
        state = mix(state ^ value)
    return mix(state ^ position)


def remaining_batches(counts, state, rank):
    """The ids that a rank still gets under a state's last layout. Shuffled, with no balance and no whole shards."""
    seeds, line = (state["seed"], state["epoch"]), []
    for shard in sorted(range(len(counts)), key=lambda position: hashed(position, 2, *seeds)):
        first, count = sum(counts[:shard]), counts[shard]
        line += [first + (hashed(first, 3, *seeds) % count + i) % count for i in range(count)]
    for layout in state["layouts"]:
        world, workers, batch, size = layout["world"], layout["workers"], layout["batch"], len(line)
        at, left, batches = 0, [], {}
        for own in range(world):
            run = {"drop": size // world, "repeat": ceil(size, world), "keep": ceil(size - own, world)}[
                layout["remainder"]
            ]
            run -= run % batch * layout["drop_last"]
            sizes = [min(batch, run - first) for first in range(0, run, batch)]
            for worker in range(workers):
                lane = [line[(at + i) % size] for i in range(sum(sizes[worker::workers]))]
                at, done = at + len(lane), sum(sizes[: layout["steps"]][worker::workers])
                order, window = _lane_order(lane, layout, seeds)
                end = ceil(done, window) * window
                left += [lane[i] for i in sorted(order[done:end]) + sorted(order[end:])]
                for number, step in enumerate(range(worker, len(sizes), workers)):
                    batches[own, step] = [lane[i] for i in order[number * batch :][:batch]]
        line = left + line[at:]
    return [ids for (own, step), ids in sorted(batches.items()) if own == rank and step >= layout["steps"]]


def _lane_order(lane, layout, seeds):
    n = len(lane)
    starts = [sum(ceil(n - earlier, 8) for earlier in range(strand)) for strand in range(8)]
    turns, batches = [starts[turn % 8] + turn // 8 for turn in range(n)], max(1, ceil(n, layout["batch"]))
    window = ceil(batches, ceil(batches, layout["window"])) * layout["batch"]
    windows = (sorted(turns[at : at + window], key=lambda i: hashed(lane[i], 4, *seeds)) for at in range(0, n, window))
    return [i for each in windows for i in each], window
