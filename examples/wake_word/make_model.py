"""Trains a streaming model to hear "hello kiln" in synthetic speech, and writes it and a clip beside this script.

Needs Debian's espeak-ng and wamerican, and the Python packages torch, onnx and numpy.
"""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from torch import nn

HERE = Path(__file__).parent
WAKE_WORD = "hello kiln"
RATE, ESPEAK_RATE = 16000, 22050
FRAME, WINDOW, BANDS, UNITS = 320, 512, 32, 48
CLIP_FRAMES = 150
WORDS = [word for word in Path("/usr/share/dict/words").read_text().split() if word.isalpha() and word.islower()]
NEAR_MISSES = ("hello", "kiln", "hello kitchen", "yellow film", "the kiln", "hello there", "hello children")
ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029")
VOICES = ("m1", "m2", "m3", "m4", "m6", "m7", "f1", "f2", "f3", "f4", "f5", "klatt", "klatt3")

Floats = NDArray[np.float32]

MEL_MATRIX = f"""
    bands = Constant <value_int = {BANDS}> ()
    size = Constant <value_int = {WINDOW}> ()
    rate = Constant <value_int = {RATE}> ()
    lowest = Constant <value_float = 100.0> ()
    highest = Constant <value_float = 7600.0> ()
    mel = MelWeightMatrix(bands, size, rate, lowest, highest)
"""
OPSET = '<ir_version: 8, opset_import: ["": 18]>'

# One call takes one frame. The rest of the window and the GRU's state go out and come in again.
MODEL = f"""{OPSET}
wake_word (float[1, {FRAME}] audio, float[1, {WINDOW - FRAME}] history, float[1, 1, {UNITS}] memory)
       => (float[1, 1, 1] score, float[1, {WINDOW - FRAME}] next_history, float[1, 1, {UNITS}] next_memory) {{
    {MEL_MATRIX}
    samples = Concat <axis = 1> (history, audio)
    next_history = Slice(samples, frame, window, last_axis)
    hann = HannWindow(size)
    tapered = Mul(samples, hann)
    signal = Unsqueeze(tapered, last_axis)
    spectrum = DFT <onesided = 1> (signal)
    power = ReduceSumSquare <keepdims = 0> (spectrum, last_axis)
    energy = MatMul(power, mel)
    lifted = Add(energy, floor)
    features = Log(lifted)
    step = Unsqueeze(features, first_axis)
    sequence, next_memory = GRU <hidden_size = {UNITS}, linear_before_reset = 1> (step, W, R, B, , memory)
    product = MatMul(next_memory, head)
    logit = Add(product, head_bias)
    score = Sigmoid(logit)
}}"""
FLOOR = 1e-3

random = np.random.default_rng(0)


def say(text: str) -> Floats:
    voice = f"{random.choice(ACCENTS)}+{random.choice(VOICES)}"
    settings = ["-v", voice, "-s", str(random.integers(130, 210)), "-p", str(random.integers(20, 80))]
    wave = subprocess.run(["espeak-ng", "--stdout", "-z", *settings, text], check=True, capture_output=True).stdout
    sound = np.frombuffer(wave, np.int16, offset=44) / 32768
    sound = sound[: np.flatnonzero(np.abs(sound) > 0.01)[-1]]
    count = int(len(sound) * RATE / ESPEAK_RATE * random.uniform(0.9, 1.1))
    return np.fft.irfft(np.fft.rfft(sound), count).astype(np.float32) * random.uniform(0.05, 0.7)


def make_clip(phrases: list[str]) -> tuple[Floats, Floats]:
    """Gives the sound, and for each frame 1 just after the wake word, NaN around that, and 0 elsewhere."""
    sound = random.normal(0, 10 ** random.uniform(-4, -2), CLIP_FRAMES * FRAME).astype(np.float32)
    labels = np.zeros(CLIP_FRAMES, np.float32)
    end = 0
    for phrase in phrases:
        spoken, start = say(phrase), end + int(random.integers(RATE // 20, RATE // 4))
        if start + len(spoken) > len(sound) - 5 * FRAME:
            break
        end = start + len(spoken)
        sound[start:end] += spoken
        if phrase == WAKE_WORD:
            labels[end // FRAME - 6 : end // FRAME + 15] = np.nan
            labels[end // FRAME : end // FRAME + 6] = 1
    return sound, labels


def make_set(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    def phrase() -> str:
        return str([WAKE_WORD, random.choice(NEAR_MISSES), WORDS[random.integers(len(WORDS))]][random.integers(3)])

    sounds, labels = map(np.array, zip(*(make_clip([phrase() for _ in range(3)]) for _ in range(count)), strict=True))
    (mel,) = ReferenceEvaluator(onnx.parser.parse_model(f"{OPSET} g () => (mel) {{ {MEL_MATRIX} }}")).run(None, {})
    windows = nn.functional.pad(torch.tensor(sounds), (WINDOW - FRAME, 0)).unfold(1, WINDOW, FRAME)
    power = torch.fft.rfft(windows * torch.hann_window(WINDOW)).abs() ** 2
    return torch.log(power @ torch.tensor(mel) + FLOOR), torch.tensor(labels)


class Listener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(BANDS, UNITS, batch_first=True)
        self.head = nn.Linear(UNITS, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(features / 4)[0])[..., 0]

    def to_onnx(self) -> onnx.ModelProto:
        def gates(name: str) -> torch.Tensor:
            reset, update, fresh = getattr(self.gru, f"{name}_l0").chunk(3)
            return torch.cat([update, reset, fresh])[None]

        weights = {
            "W": gates("weight_ih") / 4,
            "R": gates("weight_hh"),
            "B": torch.cat([gates("bias_ih"), gates("bias_hh")], 1),
            "head": self.head.weight.T,
            "head_bias": self.head.bias,
            "floor": torch.tensor(FLOOR),
        }
        indices = {"frame": FRAME, "window": WINDOW, "first_axis": 0, "last_axis": -1}
        model = onnx.parser.parse_model(MODEL)
        for name, value in (weights | {name: torch.tensor([index]) for name, index in indices.items()}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.detach().numpy(), name))
        return model


def train(listener: Listener, features: torch.Tensor, labels: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(listener.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        # Two clips in a row, so that it also learns to listen from a state that is not zero.
        chosen = torch.randint(len(labels), (32, 2))
        wanted, logits = labels[chosen].flatten(1, 2), listener(features[chosen].flatten(1, 2))
        known = ~wanted.isnan()
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits[known], wanted[known]).backward()
        nn.utils.clip_grad_norm_(listener.parameters(), 1)
        optimizer.step()
        schedule.step()


def main() -> None:
    torch.manual_seed(0)
    listener = Listener()
    train(listener, *make_set(1500), steps=1200)

    features, labels = make_set(300)
    fired, has_word = listener(features) > 0, (labels == 1).any(1)
    heard, false_alarms = (fired & (labels != 0)).any(1).sum(), (fired & (labels == 0)).any(1).sum()
    print(f"heard in {heard} of {has_word.sum()} new clips, with false alarms in {false_alarms} of {len(labels)}")

    onnx.save(listener.to_onnx(), HERE / "model.onnx")
    sound, _ = make_clip(["hello kitchen", WAKE_WORD])
    (sound * 32767).astype("<i2").tofile(HERE / "clip.pcm")


if __name__ == "__main__":
    main()
