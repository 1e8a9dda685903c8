"""Classifies what the camera sees. Copy it to a MaixPy board as main.py, with the kmodel on the SD card."""

import KPU as kpu
import lcd
import sensor

MODEL = "/sd/model.kmodel"

# As `kiln info model.kmodel` gives them.
WIDTH = 224
HEIGHT = 224
CLASSES = 1000
IS_V4 = False


def main() -> None:
    lcd.init()
    sensor.reset()
    sensor.set_pixformat(sensor.RGB565)
    sensor.set_framesize(sensor.QVGA)
    sensor.set_windowing((WIDTH, HEIGHT))  # Mean and std are compiled in, so only the size is left to do.
    sensor.run(1)

    task = kpu.load(MODEL)
    if IS_V4:
        kpu.set_outputs(task, 0, 1, 1, CLASSES)  # Its width, height and channels, which MaixPy must be told.
    try:
        while True:
            image = sensor.snapshot()
            scores = kpu.forward(task, image, dma=1)[:]
            best = max(scores)
            image.draw_string(0, 0, str(scores.index(best)) + ": " + str(best), scale=2)
            lcd.display(image)
    finally:
        kpu.deinit(task)


main()
