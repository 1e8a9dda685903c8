"""The published models in the folder that KILN_TEST_DATA names, as the kiln command needs them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# By a word in the model's name. The rest take photographs.
SAMPLES = {"resnet": "cifar10/{}", "kws": "kws/{}.npy", "anomaly": "toycar/{}.npy"}


@dataclass(frozen=True)
class Model:
    data: Path
    name: str

    @property
    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = json.loads((self.data / "zoo" / self.name / "model.json").read_text())
        return facts

    @property
    def file(self) -> Path:
        return self.data / "zoo" / self.name / f"model.{self.facts['format']}"

    def samples(self, part: str) -> Path:
        """`part` is "calib" or "eval"."""
        pattern = next((path for word, path in SAMPLES.items() if word in self.name), "imagenet/{}")
        return self.data / "data" / pattern.format(part)

    def preprocessing(self) -> list[str]:
        """The options that make the model take pictures as its authors prepared them."""
        steps = self.facts["preprocessing"]
        if "mean" not in steps:
            return []
        options = ["--bgr"] if steps["colour_order"] == "BGR" else []
        for key in ("mean", "std"):
            values = steps[key] if isinstance(steps[key], list) else [steps[key]]
            options += [f"--{key}", ",".join(map(str, values))]
        if "central" in steps["resize"]:
            options += ["--fit", "crop:0.875"]
        if "canvas" in steps["resize"]:
            options += ["--fit", "letterbox:114"]
        return options
