"""torchrun runs this: resumes through Fabric, predicts with Lightning, and writes down the labels of both."""

import json
from itertools import islice
from pathlib import Path

import lightning

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader


class Model(lightning.LightningModule):
    def predict_step(self, batch):
        return batch


def labels(samples):
    return [sample["label"] for sample in samples]


def new_loader():
    return ShardLoader(ShardReader("data", remainder="keep"), 4, num_workers=0, collate_fn=labels)


if __name__ == "__main__":
    fabric = lightning.Fabric(accelerator="cpu", devices=2)
    fabric.launch()
    first = new_loader()
    first.set_epoch(3)
    stopped, resumed = fabric.setup_dataloaders(first, new_loader())
    trained = list(islice(stopped, 2))
    fabric.save("saved.ckpt", {"loader": stopped})
    fabric.load("saved.ckpt", {"loader": resumed})
    trained += resumed

    trainer = lightning.Trainer(accelerator="cpu", devices=2, logger=False, enable_progress_bar=False)
    predicted = trainer.predict(Model(), new_loader())
    seen = {"trained": sum(trained, []), "predicted": sum(predicted, [])}
    Path(f"seen-{fabric.global_rank}.json").write_text(json.dumps(seen))
