"""A zip at a URL to local shards, with no small files on the way: python pipelines/remote_zip.py [URL [OUT]]

With no URL, it zips samples/shapes and serves that from this machine.
"""

import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aiinfra_data import ImageOptions, pack


def serve_the_samples() -> str:
    shutil.make_archive("build/www/shapes", "zip", Path(__file__).parent.parent / "samples/shapes")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="build/www"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/shapes.zip"


if __name__ == "__main__":
    url = sys.argv[1] if sys.argv[1:] else serve_the_samples()
    output = sys.argv[2] if sys.argv[2:] else "build/from-zip"
    # Downloads often hold a few broken pictures: these are found now, and not in the middle of training.
    report = pack(url, output, images=ImageOptions(check=True), on_error="skip")
    print(f"{report.samples} samples of {len(report.classes)} classes in {report.output}")
    for name, reason in report.skipped:
        print(f"left out {name}: {reason}")
