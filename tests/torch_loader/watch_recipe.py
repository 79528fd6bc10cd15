"""torchrun runs this with a count and a recipe's command. It notes the labels that the recipe trains on.

Rank 0 is killed when it has had that many batches and is given another.
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path


def watch(owner, method, labels_of):
    original = getattr(owner, method)

    def watched(*arguments):
        if os.environ["RANK"] == "0" and len(batches) == fatal_count:
            os.kill(os.getpid(), signal.SIGKILL)
        batches.append(labels_of(*arguments).tolist())
        Path(f"seen-{os.environ['RANK']}.json").write_text(json.dumps(batches))
        return original(*arguments)

    setattr(owner, method, watched)


if __name__ == "__main__":
    batches, fatal_count, sys.argv = [], int(sys.argv[1]), sys.argv[2:]
    if sys.argv[0].endswith("with_timm.py"):
        from timm.data import Mixup

        watch(Mixup, "__call__", lambda mixup, images, labels: labels)
    else:
        from transformers import Trainer

        watch(Trainer, "training_step", lambda trainer, model, inputs, *_: inputs["labels"])
    runpy.run_path(sys.argv[0], run_name="__main__")
