"""Stands in for the camera. It gives the planes of picture.bin once."""

RGB565, GRAYSCALE, QVGA = range(3)
window = (320, 240)


class Finished(Exception):
    pass


class Picture:
    def __init__(self, size, is_ready):
        self.size = size
        if is_ready:
            self.pix_to_ai()

    def pix_to_ai(self):
        with open("picture.bin", "rb") as file:
            self.pix_ai = file.read()
        assert len(self.pix_ai) == 3 * self.size[0] * self.size[1]

    def resize(self, width, height):
        return Picture((width, height), False)

    def width(self):
        return self.size[0]

    def height(self):
        return self.size[1]

    def draw_rectangle(self, *numbers):
        assert all(isinstance(number, int) for number in numbers)

    draw_circle = draw_rectangle

    def draw_string(self, x, y, text):
        self.draw_rectangle(x, y)


def set_windowing(size):
    global window
    assert size[0] <= 320 and size[1] <= 240 and size[0] % 8 == 0
    window = size


def snapshot():
    return Picture(window, window[0] * window[1] * 3 == len(open("picture.bin", "rb").read()))


def reset(*_):
    pass


set_pixformat = set_framesize = run = reset
